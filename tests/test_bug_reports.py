import subprocess
import sys

import numpy as np
import pytest
from markdown_it import MarkdownIt
from support import ROOT, TOY, faulty, table

from jax_conformance.harness.commands.main import main
from jax_conformance.harness.fuzzing.editing import Draft
from jax_conformance.harness.fuzzing.program import Program
from jax_conformance.harness.fuzzing.resizing import smaller_sizes
from jax_conformance.harness.model.errors import UsageError
from jax_conformance.harness.model.ownership import exclusive
from jax_conformance.harness.reports.bug_reports import _chosen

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
    # The command sets a handler for SIGTERM, which this process should not keep.
    monkeypatch.setattr("signal.signal", lambda *_: None)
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


def test_only_faults_with_no_link_are_chosen(tmp_path):
    text = entry("refused", "*", "skip") + entry("garbage", "*") + entry("unknown", "*", rest="")
    entries = table(tmp_path, text + entry("filed", "*", rest='nature = "fault"\nlink = "ticket 7"'))
    assert [each.name for each in _chosen(entries, [])] == ["garbage", "refused"]
    for name, words in {"filed": "ticket 7", "unknown": "nature", "garbag": "did you mean"}.items():
        with pytest.raises(UsageError, match=words):
            _chosen(entries, [name])
