"""The first screen of a report."""

import pytest
from support import failure, result, run_of, saved

from jax_conformance.harness.commands.main import main
from jax_conformance.harness.reports.render import render
from jax_conformance.harness.reports.summary import console_summary

WRONG = result("b", "fail", cause="off", failures=[failure()])


def first_screen(text):
    return text.partition("\n## ")[0]


@pytest.mark.parametrize(
    ("results", "flags", "verdict"),
    [
        ([result("a"), result("b", "stale")], {}, "pass"),
        ([result("a"), result("b", "stale")], {"strict": True}, "fail"),
        ([result("a"), WRONG], {}, "fail"),
        ([result("a", "compiled")], {"compile_only": True}, "compiled"),
        ([result("a"), result("b", "not-run")], {}, "incomplete"),
        ([result("a", "not-run"), WRONG], {}, "fail and incomplete"),
    ],
)
def test_each_device_has_a_verdict_a_date_and_versions(results, flags, verdict):
    run = run_of(*results, flags=flags, date="2027-01-02T03:04:05+00:00")
    assert f"| **{verdict}** | 2027-01-02 | jax 0.10.2 |" in first_screen(render([run], None, "md"))
    assert f">{verdict}</b></td>\n<td>2027-01-02</td><td>jax 0.10.2</td>" in render([run], None, "html")


def test_a_backend_goes_by_its_name_or_else_its_class():
    named = {"deep/in/a.py:First": "x100", "deep/in/a.py:Second": "x100", "deep/in/b.py:Third": "cpu"}
    runs = [run_of(result("a"), device=device, backend={"name": name}) for device, name in named.items()]
    for run in runs:
        object.__setattr__(run.header, "device_kind", run.header.name)
    text = render(runs, None, "md")
    assert "deep/" not in text
    assert all(f"| {title} |" in text for title in ("x100, JAX 0.10.2, Second", "Third, JAX 0.10.2"))


def test_a_run_that_was_mostly_unsupported_says_so_first():
    lacking = [result(name, "skipped", blocked_by=["sort"]) for name in "bc"]
    run, words = run_of(result("a"), *lacking), "2 of 3 cases were unsupported"
    assert f"**pass**; {words}" in first_screen(render([run], None, "md"))
    assert console_summary(run).splitlines()[0] == words
    assert "were unsupported" not in render([run_of(result("a"), lacking[0])], None, "md")


@pytest.mark.parametrize("form", ["md", "html"])
def test_a_lost_shard_is_marked_and_the_rest_is_written(tmp_path, form):
    saved(tmp_path / "all/cpu", run_of(result("a")))
    saved(tmp_path / "all/gpu-1", run_of(result("a"), device="gpu", shard="1/2"))
    (saved(tmp_path / "all/tpu", run_of(result("a"), device="tpu")) / "results.jsonl").write_text("junk\n")
    assert main(["report", str(tmp_path / "all"), f"--out={tmp_path / f'report.{form}'}"]) == 2
    text = first_screen((tmp_path / f"report.{form}").read_text()).replace("**", "<>")
    assert (
        text.index(">pass<")
        < text.index(">incomplete<")
        < text.index("shard 2/2 of gpu, JAX 0.10.2 is missing")
    )
    assert "line 1: damaged" in text


def test_a_report_says_what_changed_since_each_devices_baseline(tmp_path, capsys):
    for device in ("cpu", "gpu"):
        saved(tmp_path / "old" / device, run_of(result("a"), result("b"), device=device))
    saved(tmp_path / "new/cpu", run_of(result("a"), result("b"), jax="0.11.0"))
    saved(tmp_path / "new/gpu", run_of(result("a"), WRONG, device="gpu"))
    saved(tmp_path / "new/tpu", run_of(result("a"), device="tpu"))
    assert main(["report", str(tmp_path / "new"), f"--baseline={tmp_path / 'old'}"]) == 0
    text = capsys.readouterr().out
    cpu, gpu, tpu = (line for line in first_screen(text).splitlines() if "pu, JAX" in line)
    assert "no change in 2 cases (against JAX 0.10.2)" in cpu
    assert "regressions: 1 case" in gpu and "no baseline" in tpu
    assert "toy.b" in text.partition("## Changes on gpu")[2]
