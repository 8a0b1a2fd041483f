import signal
import subprocess
import sys
from dataclasses import replace

import jax
import numpy as np
import pytest
from markdown_it import MarkdownIt
from support import ROOT, TOY, case_of, faulty, observe, table

from jax_conformance import Backend, Harness, Raises, Ulp
from jax_conformance.harness.commands.main import main
from jax_conformance.harness.device.call import Caller
from jax_conformance.harness.judging.cases.judge import as_declared
from jax_conformance.harness.judging.cases.subject import Subject
from jax_conformance.harness.judging.cases.variants import Variant
from jax_conformance.harness.judging.sources.program import Program
from jax_conformance.harness.model.catalogue import cases_by_id
from jax_conformance.harness.model.errors import UsageError
from jax_conformance.harness.model.observations import Failure
from jax_conformance.harness.model.ownership import exclusive
from jax_conformance.harness.reduction import expressions, public_call
from jax_conformance.harness.reduction.editing import Draft
from jax_conformance.harness.reduction.public_call import Shown
from jax_conformance.harness.reduction.resizing import smaller_sizes
from jax_conformance.harness.reduction.short_script import _ending
from jax_conformance.harness.runs.bug_reports import unreported_faults

pytestmark = pytest.mark.slow

MARKUP = "<img src=x> [a](b) **c** ```"


def entry(name, case, expect="wrong", rest='nature = "fault"'):
    return f'["{name}"]\nmatch.id = "{case}"\nexpect = "{expect}"\nreason = "{MARKUP}"\n{rest}\n'


def code_blocks(text):
    return [token.content for token in MarkdownIt().parse(text) if token.type == "code_block"]


def test_a_real_fault_gets_a_script_and_an_absent_one_says_so(cli, tmp_path):
    table(
        tmp_path,
        entry("nan", "programs.shrunk.*name-abs_of_nan.*") + entry("../<b>", "lax.neg.int32.jit"),
    )
    out = tmp_path / "bugs"
    words = ["--device=cpu", f"--limitations={tmp_path / 'table.toml'}", f"--out={out}", "nan", "../<b>"]
    done = cli("bug-reports", *words)
    assert done.returncode == 0 and "1 ready to file, 1 not ready" in done.stdout, done.stdout + done.stderr
    absent, real = (path.read_text() for path in sorted(out.glob("*.md")))
    assert "no case shows the fault here" in absent and "lax.neg.int32.jit" in absent
    assert not any(tag in MarkdownIt().render(absent + real) for tag in ("<img", "<a ", "<b>", "<strong>c"))
    assert real.startswith("# Wrong values on cpu: nan\n") and "jaxlib" in real
    script, output = code_blocks(real)
    assert "lax.abs(" in script and output.startswith("got ")


def test_a_fault_in_a_derivative_rule_gets_a_script_that_sees_its_fix(tmp_path, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    assert main(["bug-reports", "--device=cpu", f"--out={tmp_path}", "pow-derivative-at-zero"]) == 0
    script, output = code_blocks((tmp_path / "pow-derivative-at-zero.md").read_text())
    assert "(lax.pow)(a, b)" in script and "np.array" not in script and output.startswith("got nan")
    fixed = "import jax.lax; jax.lax.pow = lambda x, y: 1 + 0 * x\n"
    assert subprocess.run([sys.executable, "-c", fixed + script], capture_output=True).returncode == 0


def test_a_program_with_no_equation_gets_smaller():
    draft = Draft(Program("def f(a):\n    return [a]", [[np.ones(100, "float32")]]))
    assert next(iter(smaller_sizes(draft)))().args[0].shape == (1,)


def test_a_hang_is_survived_and_an_edited_report_is_kept(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    table(tmp_path, entry("hang", "toy.double.float32.n-26.jit", "timeout"))
    words = ["bug-reports", faulty("Zoo"), TOY, f"--limitations={tmp_path / 'table.toml'}", "hang"]
    words += ["--timeout=3", f"--out={tmp_path}"]
    assert main(words) == 0 and "hang.md: ready to file" in capsys.readouterr().out
    text = (tmp_path / "hang.md").read_text()
    assert "dump_traceback_later(3" in text and "Timeout (" in text
    (tmp_path / "hang.md").write_text(edited := text.replace("## Versions", "## Our versions"))
    assert main(words) == 2 and "was edited since" in capsys.readouterr().err
    assert (tmp_path / "hang.md").read_text() == edited
    with exclusive(tmp_path):
        assert main(words) == 2 and "is in use" in capsys.readouterr().err


def test_only_faults_with_no_link_areunreported_faults(tmp_path):
    text = entry("refused", "*", "skip") + entry("garbage", "*") + entry("unknown", "*", rest="")
    entries = table(tmp_path, text + entry("filed", "*", rest='nature = "fault"\nlink = "ticket 7"'))
    assert [each.name for each in unreported_faults(entries, [])] == ["garbage", "refused"]
    for name, words in {"filed": "ticket 7", "unknown": "nature", "garbag": "did you mean"}.items():
        with pytest.raises(UsageError, match=words):
            unreported_faults(entries, [name])


class OneTooMany(Backend):
    def run(self, program, args):
        return jax.tree.map(lambda x: np.array(x) + x.dtype.type(1), super().run(program, args))

    def holds(self, output):
        return True


@pytest.fixture
def watched(monkeypatch):
    """Only these, since `watch_public_functions` cannot be undone."""
    for name in ("lax.top_k", "lax.asinh", "numpy.where", "random.bits", "random.wrap_key_data", "grad"):
        module, _, key = f"jax.{name}".rpartition(".")
        monkeypatch.setattr(
            f"jax.{name}", expressions._watched(getattr(sys.modules[module], key), f"jax.{name}")
        )


def toy(fn, reference, values, dtype="float32", **fields):
    inputs = {"x": lambda rng: (np.array(values, dtype),)}
    return Harness(fn=fn, inputs=inputs, reference=reference, **fields)


def drafted(harness, failure=None):
    failure = failure or observe(harness, OneTooMany()).failures[0]
    return list(drafts_of(Subject(case_of(harness), harness, ["x"], 0), failure))


def drafts_of(subject, failure):
    variant = Variant.of(subject)
    call, caller = next(variant.calls()), Caller(OneTooMany(), variant.job(OneTooMany()))
    with caller.scope(subject.case.x64), as_declared(subject, OneTooMany()):
        shown = Shown(failure, call, jax.tree.leaves(caller.call(call).outputs))
    return public_call.drafts(subject, OneTooMany(), shown)


def run_on_a_healthy_cpu(program, ending):
    exec(
        "\n".join([program.source, "got = jax.jit(f)(*args)", *ending]),
        {"jax": jax, "np": np, "args": program.args},
    )


@pytest.mark.parametrize(
    ("fn", "reference", "text"),
    [
        (lambda x: jax.numpy.where(x == 0, 1, x), lambda x: np.where(x == 0, 1, x), "(a == 0)"),
        (lambda x: (-2.0) ** x, lambda x: (-2.0) ** x, "((-2.0) ** a)"),
        (lambda x: x * np.float16(0.1), lambda x: x * float(np.float16(0.1)), "np.float16(0.1)"),
    ],
)
def test_a_draft_is_the_case_s_own_program(watched, fn, reference, text):
    program, ending = drafted(toy(fn, reference, [0, 2], tolerance=Ulp(2)))[0]
    assert text in program.source
    run_on_a_healthy_cpu(program, ending)


@pytest.mark.parametrize("failure", [None, Failure("crash", "run", "")])
def test_a_draft_of_another_program_is_dropped(monkeypatch, failure):
    harness = toy(lambda x: x * 2, lambda x: x * 2, [1, 3])
    assert drafted(harness, failure)
    monkeypatch.setattr(public_call, "expressions", lambda *_: ["(a + 2)"])
    assert not drafted(harness, failure)


def test_a_draft_sets_what_the_context_does(watched):
    def bits(key):
        return jax.random.bits(jax.random.wrap_key_data(key), (2,), "uint32")

    # Threefry of the counters (0, 1), with a key of zeros.
    right = np.array([928981903, 3453687069], "uint32")
    harness = toy(
        bits, lambda _: right, [0, 0], "uint32", context=lambda _: jax.threefry_partitionable(False)
    )
    ((program, ending),) = drafted(harness)
    assert jax.config.jax_threefry_partitionable
    try:
        run_on_a_healthy_cpu(program, ending)
    finally:
        jax.config.update("jax_threefry_partitionable", True)


def test_a_float64_derivative_is_right_where_its_formula_overflows_a_double(watched):
    if np.finfo(np.longdouble).max == np.finfo(np.float64).max:
        pytest.skip("this host has no long double")
    (case,) = cases_by_id((), ["lax.asinh.derivatives.float64.grad"])
    inputs = {"x": lambda rng: (np.array([2.75e234]),)}
    harness = replace(case.harness(), fn=lambda x: jax.lax.asinh(x), inputs=inputs)
    failures = observe(harness, OneTooMany(), dtype="float64", variant="grad").failures
    failure = next(each for each in failures if each.check == "d0-reverse")
    _, ending = next(drafts_of(Subject(case, harness, ["x"], 0), failure))
    assert ending[0].startswith("right = np.float64(3.6363636363636")


def test_an_invalid_call_gets_no_draft(watched):
    refusal = Failure("error", "compile", "no top_k")

    def sizes(k, **fields):
        harness = toy(lambda x: jax.lax.top_k(x, k)[0], lambda x: x[::-1][:k], range(8), **fields)
        return [program.args[0].size for program, _ in drafted(harness, refusal)]

    assert sizes(2) == [3, 8] and sizes(5) == [8]
    assert not sizes(9, raises=Raises(ValueError, "k"))


def test_a_script_must_die_as_its_case_did():
    aborted = Failure("crash", "run", "the process died of SIGABRT: Check failed")
    assert _ending(aborted, -signal.SIGABRT, "")
    assert not _ending(aborted, -signal.SIGKILL, "") and not _ending(aborted, 1, "")
    exited = Failure("crash", "run", "the process exited with code 1")
    assert _ending(exited, 1, "") and not _ending(exited, 12, "")
    assert not _ending(exited, 1, '  File "<stdin>", line 1\nSyntaxError: invalid syntax')
