"""A run, `check` and `fuzz` agree on what is wrong: each kind of fault goes through all three."""

import itertools
import json
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fixtures.unsafe import FirstResultForEver
from support import ROOT, failed_checks, observe, read_results

from jax_conformance import Backend, Close, Harness, families, inputs
from jax_conformance.harness.fuzzing.draws import DTYPE_WEIGHTS, STORED_WEIGHTS
from jax_conformance.harness.fuzzing.generation import Abilities, generate
from jax_conformance.harness.judging.sources.attempts import Executor, Solved
from jax_conformance.harness.judging.sources.program import Program
from jax_conformance.harness.runs.campaign import TILED_SHARE_ON_A_CPU

pytestmark = pytest.mark.slow

UNSAFE = "tests/fixtures/unsafe.py"
NEG = "lax.neg.float32.jit"
ONLY_FOR_HUGE_INPUTS = """
[nan-above-1e30]
match = { primitive = "*", dtype = "float32" }
expect = "wrong"
bound = { input = "huge", observed = "nan" }
intermittent = true
reason = "NaN above 1e30."
"""


def having(wanted, devices=1):
    """The options for the first generated program that has what a fault needs."""
    abilities = Abilities(
        devices, list(DTYPE_WEIGHTS | STORED_WEIGHTS), lambda equation: False, TILED_SHARE_ON_A_CPU
    )
    number = next(i + 1 for i in itertools.count() if wanted(generate(0, i, abilities, {}).program))
    return [f"--programs={number}", f"--shard={number}/{number}"]


def is_replicated(program):
    return program.mesh and not any(map(any, program.specs))


@pytest.fixture
def three(cli, tmp_path):
    """Gives the three processes, and what each command wrote."""

    def commands(backend, only, program, programs, *words):
        common = [f"--device={UNSAFE}:{backend}", *words]
        processes = []
        for command in (
            [f"--only={only}", "--recheck=0", "--in-order"],
            ["check", f"{UNSAFE}:{program}"],
            ["fuzz", *programs, "--workers=1"],
        ):
            (tmp_path / "tries").write_text("")
            processes.append(
                cli(*command, *common, f"--out={tmp_path}", env={"TRIES": str(tmp_path / "tries")})
            )
        findings = list(map(json.loads, (tmp_path / "findings.jsonl").read_text().splitlines()))
        checked = json.loads((tmp_path / "check.json").read_text())
        return [each.returncode for each in processes], read_results(tmp_path)[1], checked, findings

    return commands


@pytest.mark.parametrize(
    ("backend", "only", "program", "needs", "words"),
    [
        ("ElsewhereOutputs", NEG, "plain", bool, "not on the device"),
        ("FreesArguments", NEG, "plain", bool, "differs from what was passed"),
        ("OneBuffer", NEG, "plain", bool, "overwrote"),
        ("Retraces", NEG, "plain", bool, "traced the function again"),
        ("OtherReplicas", "lax.psum.*float32*", "all_reduce", is_replicated, ""),
        ("SecondCall", NEG, "plain", bool, ""),
        ("FirstResultForEver", NEG, "plain", bool, ""),
        ("OnlyFirstArguments", NEG, "plain", bool, "compiled in"),
        ("Donation", "lax.add.donated.*", "donating", lambda x: x.donated, ""),
        ("ZeroDraws", "random.gamma.float32.*jit", "draws", lambda x: "random.bits" in x.source, ""),
        ("MeshRefused", "lax.psum.*float32*", "all_reduce", lambda x: x.mesh, "divisible by 128"),
    ],
)
def test_every_command_fails_the_backend(three, tmp_path, backend, only, program, needs, words):
    programs = having(needs, devices=8 if program == "all_reduce" else 1)
    codes, cases, checked, findings = three(backend, only, program, programs)
    assert codes == [1, 1, 1]
    assert any(words in each["message"] for case in cases.values() for each in case["failures"])
    assert any(words in each["message"] for each in checked["culprits"])
    finding = next(each for each in findings if not each["known"])
    assert words in finding["message"]
    # Its script shows the fault on that backend, and none on the CPU.
    script = (tmp_path / finding["repro"]).read_text()
    for text, code in ((script, 1), (script.replace(f"{ROOT}/{UNSAFE}:{backend}", "cpu"), 0)):
        done = subprocess.run([sys.executable, "-c", text], cwd=ROOT, capture_output=True, text=True)
        assert done.returncode == code, done.stderr


def test_an_entry_for_some_inputs_excuses_no_others(three, tmp_path):
    (tmp_path / "mine.toml").write_text(ONLY_FOR_HUGE_INPUTS)
    codes, _, checked, findings = three(
        "AllNan", NEG, "plain", ["--programs=3"], f"--limitations={tmp_path / 'mine.toml'}"
    )
    assert codes == [1, 1, 1] and not any(each["known"] for each in findings)
    assert not any(each["limitations"] for each in checked["culprits"])


def test_an_error_that_spoils_the_process_costs_only_its_own_verdict(three):
    codes, cases, checked, findings = three(
        "Sticky", "lax.abs.int8.jit,lax.neg.*int*.jit", "plain", having(lambda x: "lax.pad(" in x.source)
    )
    assert codes == [1, 1, 1]
    assert [case["status"] for case in cases.values()] == ["fail"] + ["pass"] * 9
    assert [each["primitive"] for each in checked["culprits"]] == ["abs"]
    assert {name for each in findings for name in each["primitives"]} <= {"abs", "pad"}


def test_pytest_replaces_a_spoilt_worker_too():
    words = [f"--device={UNSAFE}:Sticky", "--only=lax.abs.int8.jit,lax.neg.*int*.jit", "-n1", "-q"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "suites", *words], cwd=ROOT, capture_output=True, text=True
    )
    assert "1 failed, 9 passed" in done.stdout


def test_a_gpu_that_only_logs_that_it_is_busy_is_retried(three):
    assert three("BusyAtFirst", NEG, "plain", ["--programs=1"])[0] == [0, 0, 0]


def test_a_backend_that_supports_nothing_passes_nowhere(three):
    assert three("Nothing", NEG, "plain", ["--programs=2"])[0] == [2, 2, 2]
    command = [sys.executable, "-m", "jax_conformance.suites.test_conformance", f"--only={NEG}"]
    for device, code in ((f"{UNSAFE}:Nothing", 2), ("cpu", 0)):
        assert (
            subprocess.run([*command, f"--device={device}"], cwd=ROOT, capture_output=True).returncode == code
        )


class Drifting(Backend):
    """Each call is further off than the last, by `step`."""

    def __init__(self, step):
        super().__init__()
        self.step, self.calls = step, 0

    def run(self, program, args):
        self.calls += 1
        return jax.tree.map(lambda y: y * (1 + self.step * (self.calls - 1)), super().run(program, args))


@pytest.mark.parametrize(
    ("fn", "flags", "step", "failed"),
    [
        (jnp.dot, "", 1.2e-7, set()),
        (jnp.dot, "", 1e-3, {"values"}),
        (jnp.dot, "--xla_gpu_exclude_nondeterministic_ops=true", 1.2e-7, {"determinism"}),
        (jnp.dot, "--xla_gpu_exclude_nondeterministic_ops=false", 1.2e-7, set()),
        (jnp.add, "", 1.2e-7, {"determinism"}),
    ],
)
def test_the_same_bits_are_demanded_only_where_xla_promises_them(monkeypatch, fn, flags, step, failed):
    monkeypatch.setitem(os.environ, "XLA_FLAGS", flags)
    chosen = families((4, 4), "float32", [inputs.positive], others=[(4, 4)])
    harness = Harness(fn, chosen, getattr(np, fn.__name__), Close(rtol=1e-5))
    assert failed_checks(observe(harness, Drifting(step))) == failed


def test_fuzz_judges_the_outputs_that_it_saw_and_not_those_of_another_compilation():
    class WrongOnce(Backend):
        factors = iter([3])

        def run(self, program, args):
            factor = next(self.factors, 1)
            return [y * factor for y in super().run(program, args)]

    program = Program("def f(a):\n    return [lax.exp(lax.dot(a, a))]", [[np.eye(2, dtype="float32")]])
    fault = Executor(WrongOnce(), []).attempt(Solved.of(program))
    assert fault.failure.kind == "wrong" and fault.observed[0, 1] == 3


def test_a_known_inaccuracy_in_a_lone_input_does_not_hide_a_stale_output():
    harness = Harness(jnp.negative, families((5000,), "float32", [inputs.normal]), lambda x: -x * (1 + 1e-5))
    errors = {each.inputs: each.measure.error for each in observe(harness, FirstResultForEver()).failures}
    assert errors["normal",] < 200 and errors["normal@1",] > 1e6
