"""Shrinking, and the `fuzz` command."""

import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from support import ROOT

from jax_conformance.harness.device.description import describe
from jax_conformance.harness.device.supervisor import Supervisor
from jax_conformance.harness.judging.sources.program import Program
from jax_conformance.harness.model.errors import HarnessError
from jax_conformance.harness.model.settings import Settings
from jax_conformance.harness.reduction.script import files_of
from jax_conformance.harness.reduction.shrinking import Remote, Shrinker
from jax_conformance.harness.tables.parsing import load_table

pytestmark = pytest.mark.slow


def device(name):
    return f"{ROOT}/tests/fixtures/miscompiling.py:{name}"


def findings_in(folder):
    return list(map(json.loads, (folder / "findings.jsonl").read_text().splitlines()))


def shrunk(name, program, **options):
    with Supervisor(Settings(device(name), **options)) as supervisor:
        remote = Remote(supervisor)
        return Shrinker(remote, remote.attempt(program)).shrunk(0)


def exit_code(script, **environment):
    return subprocess.run(
        [sys.executable, script], capture_output=True, env=os.environ | environment
    ).returncode


def test_a_fault_in_a_loop_is_cut_down_to_its_two_operations():
    source = """
def f(a, b):
    def step(carry, row):
        return carry * 2 + lax.slice(lax.rev(row, (0, 1)), (1, 0), (9, 5), (2, 1)), row.sum()
    return [*lax.scan(step, lax.pad(b, np.int8(1), [(1, 0, 0), (0, 0, 0)]), a), b - 1]
"""
    args = [np.arange(135, dtype="int8").reshape(3, 9, 5), np.ones((3, 5), "int8")]
    result = shrunk("Pairs", Program(source, [args]))
    assert (result.primitives, result.dtypes, result.cause) == (["rev", "slice"], ["int32"], {"rev>slice"})
    assert [x.tolist() for x in result.fault.program.args] == [[1]]


def test_a_sharded_fault_keeps_the_one_split_that_it_needs(tmp_path):
    source = 'def f(a, b):\n    return [lax.with_sharding_constraint(lax.rev(a, (0,)) + b, P("y"))]'
    args = [np.ones((4, 6), "float32")] * 2
    result = shrunk(
        "WrongOnMesh", Program(source, [args], mesh=(2, 2), specs=[("y", "x"), ("x",)], donated=(1,))
    )
    program = result.fault.program
    assert (result.cause, program.mesh, program.args[0].size) == ({"rev", "sharded"}, (2,), 2)
    assert "stablehlo.reverse" in result.stablehlo
    for name, is_platform in (("cpu", True), (device("WrongOnMesh"), False)):
        (tmp_path / "repro.py").write_text(files_of(result, Settings(name), is_platform=is_platform)[".py"])
        assert ("jax_conformance" in (tmp_path / "repro.py").read_text()) != is_platform
        assert exit_code(tmp_path / "repro.py") == (0 if is_platform else 1)


def test_an_index_is_shrunk_to_one_in_range():
    source = "def f(a, b):\n    return [lax.dynamic_slice(a, [b], [1], allow_negative_indices=False)]"
    result = shrunk("Slicing", Program(source, [[np.ones(5, "int32"), np.array(9, "int32")]]))
    assert result.cause == {"dynamic_slice"}


def test_an_index_that_must_not_be_zero_stays_in_range():
    source = "def f(a, b):\n    return [lax.dynamic_slice(a, [b], [1], allow_negative_indices=False)]"
    result = shrunk("SlicingLater", Program(source, [[np.ones(5, "int32"), np.array(4, "int32")]]))
    assert (result.cause, result.fault.program.args[0].shape) == ({"dynamic_slice"}, (2,))


def test_a_hang_is_shrunk():
    program = Program("def f(a):\n    return [-lax.cumsum(a)]", [[np.ones(1, "int32")]])
    result = shrunk("Hanging", program, timeout=2)
    assert (result.fault.failure.kind, result.primitives) == ("timeout", ["cumsum"])


def test_an_error_that_spoils_the_process_is_not_blamed_on_other_operations():
    program = Program("def f(a):\n    return [-lax.cumsum(a), abs(a)]", [[np.ones(1, "int32")]])
    assert shrunk("Poisoned", program).primitives == ["cumsum"]


def test_a_worker_that_dies_while_idle_is_not_blamed_on_the_next_program():
    program = Program("def f(a):\n    return [-a]", [[np.ones(2, "int32")]])
    with Supervisor(Settings(device("Right"))) as supervisor:
        supervisor.call(describe)
        supervisor._process.kill()
        with pytest.raises(HarnessError, match="on the host, the process died of SIGKILL"):
            Remote(supervisor).attempt(program)
        assert Remote(supervisor).attempt(program) is None


def test_a_wrong_answer_that_does_not_recur_is_kept():
    result = shrunk("Once", Program("def f(a):\n    return [-a]", [[np.ones(2, "int32")]]))
    assert result.is_intermittent


@pytest.fixture(scope="module")
def campaign(cli, tmp_path_factory):
    out = tmp_path_factory.mktemp("campaign")
    return cli("fuzz", f"--device={device('Zoo')}", "--programs=14", "--workers=2", f"--out={out}"), out


def test_a_campaign_tells_causes_apart_and_a_table_can_record_them(cli, campaign, tmp_path):
    done, out = campaign
    assert done.returncode == 1, done.stderr
    findings = findings_in(out)
    assert sorted((each["kind"], each["primitives"]) for each in findings) == [
        ("crash", ["transpose"]),
        ("error", ["pad"]),
        ("wrong", ["mul"]),
    ]
    for each in findings:
        assert (each["format"], each["sharded"], each["known"]) == (1, False, None)
        assert exit_code(out / each["repro"]) not in (0, 7)
        assert exit_code(out / each["repro"], MENDED="1") == 0
        assert (out / each["repro"]).with_suffix(".mlir").read_text().startswith("module")

    table = tmp_path / "mine.toml"
    assert cli("update-limitations", out, f"--file={table}").stdout.count("added") == 3
    assert all(entry.bounds for entry in load_table(table).entries if entry.expect == "wrong")
    options = f"--device={device('Zoo')}", "--programs=14", f"--limitations={table}", f"--out={out}"
    again = cli("fuzz", *options, "--workers=1")
    assert again.returncode == 0, again.stdout
    assert all(each["known"] for each in findings_in(out))
    assert [each["programs"] for each in findings_in(out)] == [each["programs"] for each in findings]

    with (out / findings[0]["repro"]).open("a") as script:
        script.write("# my note\n")
    refused = cli("fuzz", *options)
    assert (refused.returncode, refused.stderr.count("\n")) == (2, 1)
    assert len(findings_in(out)) == 3


def test_shards_of_a_right_backend_find_nothing(cli, tmp_path):
    done = cli("fuzz", f"--device={device('Right')}", "--programs=21", "--shard=2/2", f"--out={tmp_path}")
    assert (done.returncode, findings_in(tmp_path)) == (0, [])
    assert done.stdout.startswith("10 programs")


def test_an_interrupted_campaign_keeps_what_it_was_shrinking(tmp_path):
    # If the tests run in the background, SIGINT is ignored, and the campaign would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    words = ["fuzz", f"--device={device('Interrupting')}", "--minutes=5", "--workers=1", f"--out={tmp_path}"]
    done = subprocess.run(
        [sys.executable, "run_conformance.py", *words],
        cwd=ROOT,
        capture_output=True,
        text=True,
        start_new_session=True,
    )
    assert done.returncode == 1, done.stderr
    assert "interrupted; what was found is kept" in done.stdout
    assert [each["kind"] for each in findings_in(tmp_path)] == ["wrong"]


@pytest.mark.parametrize(
    "words",
    [["--programs=0"], ["--programs=5", "--minutes=1"], ["--minutes=nan"], ["--programs=1", "--shard=2/2"]],
)
def test_bad_options_get_one_line(cli, tmp_path, words):
    done = cli("fuzz", "--device=cpu", f"--out={tmp_path}", *words)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)


def test_a_misspelt_trait_is_a_lint_error(cli, tmp_path):
    (tmp_path / "mine.toml").write_text(
        '[x]\nmatch.program = ["pad:interor"]\nexpect = "wrong"\nreason = "None."'
    )
    done = cli("lint", f"--limitations={tmp_path / 'mine.toml'}")
    assert done.returncode != 0
    assert "did you mean 'interior'" in done.stdout + done.stderr


PROGRAM_ENTRY = '[known]\nmatch = [{{ program = "mul" }}{}]\nexpect = "wrong"\nbound = {}\nreason = "Known."'
STORED = ', { primitive = "shrunk", params.name = "%s" }'


@pytest.mark.parametrize(
    ("stored", "bound", "known"),
    [
        ("", "{ absolute = 9 }", "known"),
        ("", '{ observed = "nan" }', None),
        ("", '{ suite = "programs", absolute = 9 }', None),
        # The first has a product, and so is wrong on this backend. The second is right.
        (STORED % "square_of_nan", '{ suite = "programs", share = 1 }', "known"),
        (STORED % "two_dynamic_slices", '{ suite = "programs", share = 1 }', None),
        (STORED % "two_dynamic_slices", "{ absolute = 9 }", None),
    ],
)
def test_a_program_entry_needs_its_bound_and_its_stored_program(tmp_path, stored, bound, known):
    (tmp_path / "mine.toml").write_text(PROGRAM_ENTRY.format(stored, bound))
    program = Program("def f(a, b):\n    return [lax.mul(a, b)]", [[np.ones(1, "int32")] * 2])
    assert shrunk("Zoo", program, limitations=[str(tmp_path / "mine.toml")]).known == known


@pytest.mark.parametrize("match", ['{ primitive = "rev" }', '{ program = "rev:non-finite" }'])
@pytest.mark.parametrize(("backend", "known"), [("LosesNan", "known"), ("LosesNanAndMore", None)])
def test_shrinking_does_not_cut_a_worse_fault_down_to_a_known_one(tmp_path, match, backend, known):
    entry = f'[known]\nmatch = {match}\nexpect = "wrong"\nbound = {{ observed = "zero", expected = "nan" }}\n'
    (tmp_path / "mine.toml").write_text(entry + 'reason = "Known."')
    program = Program("def f(a):\n    return [lax.rev(a, (0,))]", [[np.float32([1, np.nan, 3])]])
    assert shrunk(backend, program, limitations=[str(tmp_path / "mine.toml")]).known == known
