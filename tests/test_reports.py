import json
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from support import ROOT, failure, result, run_of, saved, table

from jax_conformance.harness.commands.main import main
from jax_conformance.harness.model.results import load_run
from jax_conformance.harness.reports.fault_summary import device_view
from jax_conformance.harness.reports.junit import junit_xml
from jax_conformance.harness.reports.render import render
from jax_conformance.harness.reports.summary import console_summary

MARKUP = "</script><img src=x> | [a](b) **c** _d_ `e` ``` &lt; \x1b[2J \x00 \ud800\n# f\r\n<!--"
ENTRY = {"expect": "wrong", "reason": "Why.", "link": "", "measured": "a CPU", "documented": False}
ENTRY |= {"intermittent": False, "match": [{"dtype": "float32"}]}


def hostile_run():
    texts = dict.fromkeys(["reason", "link", "severity", "nature"], MARKUP)
    return run_of(
        result("a", "fail", cause=MARKUP, failures=[failure(message=MARKUP)], stderr=MARKUP),
        result("b", "limited", limitations=[MARKUP]),
        result("c", "skipped", cause=MARKUP),
        device=MARKUP,
        limitations={MARKUP: ENTRY | texts | {"match": [{"id": MARKUP}]}},
    )


def test_markup_stays_text_in_markdown():
    page = MarkdownIt("commonmark").enable("table").render(render([hostile_run()], None, "md"))
    assert not any(tag in page for tag in ("<img", "<a ", "<strong>c", "<em>", "<h1>f", "\x1b"))
    assert page.count("<!--") == page.count("<!-- jax-conformance sha256") == 1
    assert "<td>&lt;/script&gt;&lt;img src=x&gt; | [a](b) **c** _d_ `e` ``` &amp;lt;" in page


def test_markup_stays_text_in_html_xml_and_the_terminal():
    page = render([hostile_run()], None, "html")
    assert "<img" not in page and page.count("</script>") == 2
    assert page.count("<!--") == page.count("<!-- jax-conformance sha256") == 1
    assert "</script><img src=x>" in ElementTree.fromstring(junit_xml(hostile_run())).find(".//failure").text
    assert "\x1b" not in console_summary(hostile_run())


def test_the_matrix_tells_measured_compiled_and_documented_apart():
    entries = {"rare": ENTRY, "common": ENTRY, "manual": ENTRY | {"measured": "", "documented": True}}
    measured = run_of(
        result("a"),
        result("b", "limited", limitations=["common", "rare"]),
        result("c", "limited", limitations=["common"]),
        result("d", "skipped", dtype="float64", limitations=["manual"]),
        limitations=entries,
    )
    compiled = run_of(
        result("a", "compiled"),
        result("b", "limited", limitations=["common"]),
        result("d", "compiled", dtype="float64", documented=["manual"]),
        device="tpu",
        flags={"compile_only": True},
        limitations=entries,
    )
    text = render([measured, compiled], None, "md")
    assert "| op | cpu | 1/3 L | 0/1 D |" in text
    assert "| op | tpu compiler | 0/2 LC | 0/1 D |" in text
    landmarks = ["### Measured", "| common | 3 (cpu: 2; tpu compiler: 1) |", "| rare | 1 (cpu: 1) |"]
    assert "## Limitations of cpu, JAX 0.10.2\n" in render([measured], None, "md")
    landmarks += ["### From documentation", "| manual | 2 "]
    assert sorted(landmarks, key=text.index) == landmarks


@pytest.mark.parametrize("form", ["md", "html"])
def test_a_report_shows_each_bound_and_each_entry_that_has_none(form):
    entries = {
        "bounded": ENTRY | {"bound": [{"absolute": 0.125}]},
        "exempt": ENTRY | {"unbounded": "It reads stray memory."},
        "older": ENTRY,
    }
    text = render(
        [run_of(result("a", "limited", limitations=list(entries)), limitations=entries)], None, form
    )
    assert text.count("wrong, no bound") == 2 and "0.125" in text and "It reads stray memory." in text


@pytest.mark.parametrize("form", ["md", "html"])
def test_entries_come_worst_first_and_only_faults_count_as_faults(form):
    entries = {
        "e-refused": ENTRY | {"expect": "error", "documented": True},
        "d-rough": ENTRY | {"severity": "loss of accuracy", "nature": "stricter"},
        "c-fatal": ENTRY | {"severity": "crash or hang", "nature": "fault"},
        "b-older": ENTRY,
        "z-garbage": ENTRY | {"severity": "wrong values", "nature": "fault"},
    }
    run = run_of(result("a", "limited", limitations=list(entries)), limitations=entries)
    text = render([run], None, form)
    assert sorted(entries, key=text.index) == list(reversed(entries))
    assert "2 faults, 1 documented, 1 stricter, 1 not classified" in text
    older = {
        "md": "| wrong values | not classified | b-older |",
        "html": "b-older</th><td>wrong values</td><td>not classified</td>",
    }
    assert older[form] in text


def test_the_summary_is_short(tmp_path):
    for _ in range(2):
        assert main(["report", "--summary", f"--out={tmp_path / 'report.md'}"]) == 0
    text = (tmp_path / "report.md").read_text(encoding="utf-8")
    assert "## xla-cpu" in text and len(text.split()) < 4000
    assert main(["report", "--summary", "--device=cpu"]) == 2


def test_the_summary_lists_the_faults_that_the_newest_measured_jax_has(tmp_path):
    rows = [
        ("fatal", 'id = "*"', "crash", "fault"),
        ("worst", 'input = "huge"', "wrong", "fault"),
        ("lesser", 'jax = ">=0.12"', "wrong", "fault"),
        ("fixed", 'jax = "<0.12"', "wrong", "fault"),
        ("legal", 'id = "*"', "wrong", "stricter"),
    ]
    text = "".join(
        f'[{name}]\nmatch.{match}\nexpect = "{expect}"\nnature = "{nature}"\nreason = "Why."\n'
        'measured = "IREE 3.14.0, JAX 0.9.2, 0.10.2 and 0.12.1 with SciPy 1.17.1"\n'
        for name, match, expect, nature in rows
    )
    view = device_view("mine", table(tmp_path, text))
    assert str(view["jax"]) == "0.12.1"
    assert [entry.name for entry in view["worst"]] == ["worst", "lesser", "fatal"]
    assert view["counts"] == {"wrong values": [3, 0, 1, 0], "crash or hang": [1, 0, 0, 0]}


def test_only_a_pass_passes_in_junit():
    statuses = ["pass", "limited", "compiled", "stale", "not-run"]
    for strict, stale in ((False, "skipped"), (True, "failure")):
        root = ElementTree.fromstring(
            junit_xml(run_of(*(result(s, s) for s in statuses), flags={"strict": strict}))
        )
        tags = [[child.tag for child in case] for case in root.iter("testcase")]
        assert tags == [[], ["skipped"], ["skipped"], [stale], ["error"]]


def test_a_table_renders_alone(tmp_path, capsys):
    path = tmp_path / "mine.toml"
    path.write_text(
        '[short]\nmatch = { suite = "toy", params.n = { max = 20 } }\nexpect = "skip"\nreason = "Why."'
    )
    assert main(["report", f"--limitations={path}", f"--suite={ROOT}/tests/fixtures/toy.py"]) == 0
    text = capsys.readouterr().out
    assert "Nothing was run" in text and "| short | 1 | skip | Why. |" in text and "| double | 1/17 |" in text


@pytest.mark.parametrize(
    ("second", "words"),
    [
        ({"shard": "1/2"}, "overlap"),
        ({"shard": "2/3"}, "number of shards differs"),
        ({"shard": "2/2", "plan": "other"}, "plan differs"),
        ({"shard": "2/2", "seed": 1}, "seed differs"),
        ({"shard": "2/2", "planned": 2}, "1 of 2 results"),
        ({"shard": "2/2", "jax": "0.11.0"}, "shard 2/2 of cpu, JAX 0.10.2 is missing"),
    ],
)
def test_shards_that_do_not_make_a_whole_are_refused(tmp_path, capsys, second, words):
    saved(tmp_path / "1", run_of(result("a"), shard="1/2"))
    saved(tmp_path / "2", run_of(result("b"), **second))
    assert main(["report", str(tmp_path / "1"), str(tmp_path / "2")]) == 2
    assert words in capsys.readouterr().err


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda text: text.replace('"format": 1', '"format": 7'), "line 1: format 7 is unknown"),
        (lambda text: text.replace('"toy.a",', '"toy.a"'), "line 2: damaged"),
        (lambda text: text.replace('"toy.b"', '"toy.a"'), "line 3: a second result"),
        (lambda text: text.replace('"status": "pass", ', ""), "line 2: missing 1 required"),
        (lambda text: text.replace('"pass"', '"fine"'), "line 2: unknown status"),
        (lambda text: text.replace('"inputs": 0', '"inputs": "0"'), "line 2: 'inputs' is not of type int"),
        (lambda text: text.replace('"failures": []', '"failures": [3]'), "line 2: damaged"),
        (lambda text: text + "[]\n", "line 4: damaged"),
        (lambda text: text[:-20], "has 1 of 2 results; finish it with --resume"),
        (lambda text: "", "line 1: the header is missing"),
    ],
)
def test_a_damaged_file_is_named_with_its_line(tmp_path, capsys, damage, words):
    path = saved(tmp_path, run_of(result("a"), result("b"))) / "results.jsonl"
    path.write_text(damage(path.read_text()))
    assert main(["report", str(tmp_path)]) == 2
    assert words in capsys.readouterr().err


def test_results_survive_windows_and_added_fields(tmp_path):
    run = hostile_run()
    path = saved(tmp_path, run) / "results.jsonl"
    lines = [json.dumps(json.loads(line) | {"later": 1}) for line in path.read_text().splitlines()]
    path.write_bytes(("\r\n".join(lines) + "\r\n\r\n").encode("utf-8-sig"))
    assert load_run(tmp_path) == run
