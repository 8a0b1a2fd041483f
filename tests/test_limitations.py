from dataclasses import replace

import numpy as np
import pytest
from support import case_of, table

from jax_conformance import Exact, Harness, Measure, Ulp, families, holds, inputs
from jax_conformance.harness.judging.cases.verdict import decide
from jax_conformance.harness.model.catalogue import every_case
from jax_conformance.harness.model.errors import UsageError
from jax_conformance.harness.model.observations import Failure, Observation
from jax_conformance.harness.tables.layers import FOLDER, built_in_tables, load_tables
from jax_conformance.harness.tables.lint import lint
from jax_conformance.harness.tables.lookup import for_case, in_force
from jax_conformance.harness.tables.parsing import load_table

HARNESS = Harness(abs, families((3,), "float32", [inputs.normal, inputs.with_nan]), reference=abs)
CASE = case_of(HARNESS, primitive="cholesky", n=8, shape=(8, 9))
ERROR = 'expect = "error"\nerror = { type = "RuntimeError", message = "no kernel" }'


def entry(match='primitive = "cholesky"', rest='expect = "wrong"'):
    return f'[known]\nmatch = {{ {match} }}\n{rest}\nreason = "Why."\n'


def wrong(name="normal", check="values", ulps=5):
    observation = Observation()
    observation.record(name, Ulp(1).measure(check, [1 + ulps * 2.0**-23], [1.0], "float32"))
    return observation.failures[0]


def raised(message="UNIMPLEMENTED: no kernel", types=("JaxRuntimeError", "RuntimeError"), stage="compile"):
    return Failure("error", stage, message, types=types)


def status(folder, text, *failures, **seen):
    observation = Observation(list(failures), **{"judged": 1} | seen)
    return decide(CASE, observation, for_case(table(folder, text), CASE)).status


@pytest.mark.parametrize(
    ("match", "covers"),
    [
        ('dtype = ["float16", "float32"]', True),
        ('dtype = "complex*"', False),
        ('variant = "eager"', False),
        ("x64 = true", False),
        ("params = { n = [7, 8] }", True),
        ("params = { n = { min = 9 } }", False),
        ('params = { shape = "8x*" }', True),
        ("params = { shape = { min = 72, max = 72 } }", True),
        ("params = { lower = true }", False),
        ('jax = "<0.11"', False),
        ('jax = ">=0.11"', True),
        ('device_kind = "nvidia h*"', True),
        ('device_kind = "TPU*"', False),
    ],
)
def test_matching(tmp_path, match, covers):
    entries = in_force(table(tmp_path, entry(match)), "NVIDIA H100", "0.11.0.dev20260101")
    assert bool(for_case(entries, CASE)) == covers


@pytest.mark.parametrize(
    ("text", "failures", "expected"),
    [
        (entry(), [wrong()], "limited"),
        (entry(), [], "stale"),
        (entry(rest='expect = "wrong"\nintermittent = true'), [], "pass"),
        (entry(), [raised()], "fail"),
        (entry(), [Failure("crash", "run", "SIGSEGV")], "crash"),
        (entry(), [wrong(check="dtype")], "fail"),
        (entry('check = "*"'), [wrong(check="determinism")], "fail"),
        (entry('check = "determinism"'), [wrong(check="determinism")], "limited"),
        (entry('check = "residual"'), [wrong(check="residual"), wrong(check="order")], "fail"),
        (entry('input = "with_nan"'), [wrong("with_nan#2")], "limited"),
        (entry('input = "with_nan"'), [wrong("with_nan"), wrong("normal")], "fail"),
        (entry('input = "with_nan"'), [wrong("with_nan#2@1")], "limited"),
        (entry(rest=ERROR), [raised()], "limited"),
        (entry(rest=ERROR), [raised(message="out of memory")], "fail"),
        (entry(rest=ERROR), [raised(types=("TypeError",))], "fail"),
        (entry(rest=ERROR), [wrong()], "fail"),
        (entry(rest=ERROR), [raised(stage="judge")], "error"),
        (entry(rest='expect = "crash"'), [Failure("timeout", "run", "no answer")], "timeout"),
        (entry(rest='expect = "timeout"'), [Failure("timeout", "judge", "a slow oracle")], "error"),
        (entry(rest='expect = "assert"\nassert = { comparator = "ulp", ulps = 5 }'), [wrong()], "limited"),
        (entry(rest='expect = "assert"\nassert = { comparator = "ulp", ulps = 5 }'), [wrong(ulps=6)], "fail"),
        (
            entry(rest='expect = "assert"\nassert = { comparator = "close", atol = 1e-6 }'),
            [wrong()],
            "limited",
        ),
        (entry(rest='expect = "assert"\nassert = { comparator = "limit", error = 5 }'), [wrong()], "limited"),
        (
            entry(rest='expect = "assert"\nassert = { comparator = "limit", error = 5 }'),
            [wrong(ulps=6)],
            "fail",
        ),
    ],
)
def test_an_entry_excuses_only_what_it_names(tmp_path, text, failures, expected):
    assert status(tmp_path, text, *failures) == expected


@pytest.mark.parametrize(
    ("measure", "expected"),
    [
        (Measure("ratio", np.nan, 30), "fail"),
        (holds("finite", False), "fail"),
        (Exact().measure("values", [2], [1], "int32"), "fail"),
        (Exact().measure("values", [1.001], [1.0], "float32"), "fail"),
        (Exact().measure("values", [1.00001], [1.0], "float32"), "limited"),
    ],
)
def test_a_limit_excuses_only_an_error_that_has_a_size(tmp_path, measure, expected):
    limit = entry(rest='expect = "assert"\nassert = { comparator = "limit", error = 1000 }')
    assert status(tmp_path, limit, Failure("wrong", "judge", "", ("normal",), measure)) == expected


def test_an_entry_about_values_is_not_stale_where_none_were_seen(tmp_path):
    assert status(tmp_path, entry(), judged=0, compiled_only=True) == "compiled"
    assert status(tmp_path, entry(), judged=0, skipped="needs a TPU") == "skipped"
    at_compile = entry(rest=ERROR.replace(" }", ', stage = "compile" }'))
    assert status(tmp_path, at_compile, judged=0, compiled_only=True) == "stale"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            entry('primtive = "qr"'),
            "entry [known], key 'match.primtive': unknown key; did you mean 'primitive'?",
        ),
        (entry(rest='expect = "eror"'), "key 'expect': unknown value 'eror'; did you mean 'error'?"),
        (entry(rest='expect = "error"'), "key 'error'"),
        (entry(rest=ERROR.replace("no kernel", "")), "key 'error.message': is empty"),
        (entry(rest=ERROR.replace('"error"', '"skip"')), "key 'error': goes with"),
        (entry(rest='expect = "assert"\nassert = { comparator = "ulps" }'), "did you mean 'ulp'?"),
        (entry(rest='expect = "assert"\nassert = { comparator = "ulp", ulp = 3 }'), "did you mean 'ulps'?"),
        (entry(rest='expect = "assert"\nassert = { comparator = "ulp", ulps = "3" }'), "must be a number"),
        (entry(rest='expect = "assert"\nassert = { comparator = "ulp" }'), "ulps"),
        (entry(rest='expect = "wrong"\nintermittent = "yes"'), "must be true or false"),
        (entry(rest='expect = "wrong"\nseverity = "wrong value"'), "did you mean 'wrong values'?"),
        (entry(rest='expect = "wrong"\nseverity = "fault of the suite"'), "key 'severity': unknown value"),
        (entry(rest='expect = "wrong"\nnature = "bug"'), "choose from documented, fault, stricter"),
        (entry(rest='expect = "wrong"\nnature = true'), "key 'nature': must be text"),
        (entry('jax = "0.10"'), "not a version range"),
        (entry("dtype = []"), "empty list"),
        (entry("params = { shape = [[8, 9]] }"), '"8x9"'),
        (entry(""), "key 'match': is empty"),
        (entry().replace('reason = "Why."', ""), "key 'reason': is missing"),
        (entry().replace("[known]", "[[known]]"), "must be a table"),
        (entry() + entry(), "line 5"),
        ("format = 2", "format 2 is unknown"),
        ("#" * 5_000_001, "at most"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_is_named_in_one_line(tmp_path, text, words):
    with pytest.raises(UsageError) as caught:
        table(tmp_path, text)
    assert words in str(caught.value) and "table.toml" in str(caught.value) and "\n" not in str(caught.value)


def test_a_table_saved_on_windows_in_capitals_means_the_same(tmp_path):
    text = "\ufeff" + entry('Primitive = "Cholesky", DTYPE = "Float32"', 'Expect = "WRONG"').replace(
        "\n", "\r\n"
    )
    assert status(tmp_path, text, wrong()) == "limited"


@pytest.mark.parametrize(
    ("match", "words"),
    [
        ('primitive = ["cholesky", "choleski"]', "did you mean 'cholesky'?"),
        ('dtype = "flaot32"', "did you mean 'float32'?"),
        ('input = "with_nans"', "did you mean 'with_nan'?"),
        ("params = { shap = 3 }", "did you mean 'shape'?"),
        ("params = { n = 9 }", "key 'match.params.n'"),
        ("params = { n = { max = 7 } }", "no case has all"),
    ],
)
def test_lint_finds_what_can_match_nothing(tmp_path, match, words):
    (problem,) = lint(table(tmp_path, entry(match)), [CASE])
    assert words in problem and "entry [known]" in problem


@pytest.mark.parametrize("device", built_in_tables())
def test_built_in_tables_are_clean_and_say_their_source(device):
    entries = load_table(built_in_tables()[device]).entries
    assert lint(entries, every_case()) == []
    assert [each.name for each in entries if not (each.measured or each.documented)] == []
    assert [each.name for each in entries if each.reason.startswith("Draft")] == []


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.toml")), ids=lambda path: path.stem)
def test_every_built_in_entry_has_a_nature(path):
    assert [each.name for each in load_table(path).entries if not each.nature] == []


@pytest.mark.parametrize(
    ("rest", "severity", "nature"),
    [
        ('expect = "wrong"', "wrong values", ""),
        ('expect = "timeout"', "crash or hang", ""),
        ('expect = "assert"\nassert = { comparator = "exact" }', "loss of accuracy", ""),
        (ERROR, "refusal", ""),
        ('expect = "skip"\ndocumented = true', "refusal", "documented"),
        ('expect = "pass"', "", ""),
        ('expect = "wrong"\nSeverity = "Unspecified"\nnature = "STRICTER"', "unspecified", "stricter"),
        ('expect = "crash"\ndocumented = true\nnature = "fault"', "crash or hang", "fault"),
    ],
)
def test_severity_and_nature_are_written_or_follow_from_other_keys(tmp_path, rest, severity, nature):
    (known,) = table(tmp_path, entry(rest=rest))
    assert known.summary().items() >= {"severity": severity, "nature": nature}.items()


def test_severity_and_nature_change_no_verdict(tmp_path):
    text = entry(rest='expect = "wrong"\nseverity = "refusal"\nnature = "stricter"')
    seen = ([wrong()], [], [raised()])
    assert [status(tmp_path, text, *failures) for failures in seen] == ["limited", "stale", "fail"]


@pytest.mark.parametrize(
    ("device", "layers"),
    [
        ("a-new-plugin", {"jax"}),
        ("iree", {"jax"}),
        ("gpu", {"jax", "xla"}),
        ("tpu-lowering", {"jax", "xla", "xla-cpu"}),
        ("tpu", {"jax", "xla", "tpu-algorithms"}),
        ("tf", {"jax", "xla", "xla-cpu", "cpu"}),
        ("cpu", set()),
    ],
)
def test_a_device_borrows_the_entries_of_the_code_that_it_shares(device, layers):
    assert {each.layer for each in load_tables(device, []) if each.borrowed} == layers


def test_a_table_borrows_what_it_inherits_and_what_that_inherits(tmp_path):
    (tmp_path / "mine.toml").write_text('Inherits = ["XLA-cpu"]\n' + entry())
    entries = load_tables("mine", [tmp_path / "mine.toml"])
    assert {each.layer for each in entries if each.borrowed} == {"xla-cpu", "xla", "jax"}
    assert [each.name for each in entries if not each.borrowed] == ["known"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('inherits = ["xla-gpu"]', "inherits 'xla-gpu', which is no built-in table"),
        ('inherit = ["xla"]', "did you mean 'inherits'"),
        (entry() + '\ninherits = ["xla"]', "must stand above the first entry"),
    ],
)
def test_a_mistake_in_inherits_is_named(tmp_path, text, words):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(UsageError, match=words):
        load_tables(None, [tmp_path / "mine.toml"])


def test_a_borrowed_entry_excuses_and_is_never_stale(tmp_path):
    borrowed = [replace(each, borrowed=True) for each in table(tmp_path, entry())]
    verdicts = [decide(CASE, Observation(seen, judged=1), borrowed) for seen in ([wrong()], [])]
    assert [each.status for each in verdicts] == ["limited", "pass"]


def test_an_entry_that_expects_a_pass_excuses_nothing_and_is_named_in_results(tmp_path):
    text = entry(rest='expect = "pass"\ndocumented = true')
    assert (status(tmp_path, text), status(tmp_path, text, wrong())) == ("pass", "fail")
    verdict = decide(CASE, Observation(compiled_only=True), table(tmp_path, text))
    assert (verdict.status, verdict.limitations, verdict.documented) == ("compiled", [], ["known"])
