import tomllib
from dataclasses import replace

import pytest
from support import failure, result, run_of, table

from jax_conformance.harness.model.catalogue import every_case
from jax_conformance.harness.model.results import bare_result
from jax_conformance.harness.runs.update import update_limitations
from jax_conformance.harness.tables.causes.roots import root_causes

SLIGHT = {"error": 900.0, "extent": [{"count": 9, "of": 9, "error": [500, 900], "relative": [1e-5, 1e-4]}]}
LOST_NAN = {"error": None, "extent": [{"count": 1, "of": 9, "expected": "nan"}]}


def case(name, uses, fault=None, dtype="float32", **fields):
    """`uses` is words such as `sort` and `sin:float64`, and the function is the name's first part."""
    pairs = (word.partition(":") for word in uses.split())
    fields |= {"uses": {p: [d or dtype] for p, _, d in pairs}, "primitive": name.partition(".")[0]}
    if not fault:
        return result(name, dtype=dtype, inputs=1, **fields)
    status = fault["kind"] if fault["kind"] in ("crash", "timeout") else "fail"
    fields |= {"observed": fault["kind"], "inputs": int(fault["kind"] == "wrong"), "failures": [fault]}
    return result(name, status, dtype=dtype, **fields)


def refusal(text):
    return failure("error", [], f"RuntimeError: {text}", type="RuntimeError")


SOUND = [case(f"{name}.{n}", f"{name} add") for name in ("add", "mul", "sin", "exp") for n in range(8)]


def summary(*results):
    return [(str(c.severity), c.title, len(c.results), c.unblocks) for c in root_causes([*SOUND, *results])]


def drafted(folder, *results, **header):
    update_limitations([run_of(*results, **header)], folder / "table.toml")
    return {k: v for k, v in tomllib.loads((folder / "table.toml").read_text()).items() if k != "format"}


def test_causes_come_worst_first_whatever_their_size():
    assert summary(
        *(case(f"sort.{n}", "sort", refusal("no")) for n in range(4)),
        *(case(f"log.{n}", "log", failure(**SLIGHT)) for n in range(3)),
        *(case(f"fft.{n}", "fft", failure("crash", [], "SIGSEGV")) for n in range(2)),
        case("max.0", "max", failure(**LOST_NAN)),
    ) == [
        ("wrong values", "max", 1, 1),
        ("crash or hang", "fft", 2, 2),
        ("loss of accuracy", "log", 3, 3),
        ("refusal", "sort", 4, 4),
    ]


@pytest.mark.parametrize("text", [lambda name: "unsupported operation", lambda name: f"{name} went badly"])
def test_a_feature_is_one_cause_whether_messages_are_all_alike_or_all_unlike(text):
    sorts = [case(f"{name}.0", "sort add mul", refusal(text(name))) for name in ("median", "mul", "unique")]
    others = [
        case(f"{n}.z", f"{n} add", refusal(text(n)), "complex64") for n in ("sin", "mul", "eig", "conj")
    ]
    both = case("sort.z", "sort", refusal(text("it")), "complex128")
    assert summary(*sorts, *others, both) == [("refusal", "complex*", 5, 4), ("refusal", "sort", 3, 3)]


def test_a_primitive_may_be_missing_in_one_dtype_or_in_some_uses():
    assert summary(
        case("mul.wide", "mul", dtype="float64"),
        *(case(f"{name}.wide", "sin mul", refusal("no libm"), "float64") for name in ("sin", "cauchy")),
        case("exp.odd", "exp add", refusal("odd length")),
    ) == [("refusal", "sin in float64", 2, 2), ("refusal", "some uses of exp", 1, 1)]


def test_a_partial_refusal_names_a_case_that_got_through():
    (cause,) = root_causes([*SOUND, case("exp.odd", "exp add", refusal("odd length"))])
    assert cause.accepted in {each.id for each in SOUND if each.primitive == "exp"}


def test_a_typical_example_follows_a_worse_one_with_an_aspect():
    unusual = case("div.constant", "div", failure(**LOST_NAN), aspect="constant")
    typical = case("div.plain", "div", failure(**SLIGHT))
    (cause,) = root_causes([*SOUND, unusual, typical])
    assert cause.examples == [unusual, typical]


def test_a_fault_in_a_common_primitive_does_not_take_the_blame_for_all():
    wrong = [case("add.int", "add", failure(**LOST_NAN)), case("qr.0", "geqrf add", failure(**SLIGHT))]
    assert [title for _, title, *_ in summary(*wrong)] == ["add", "qr"]


def test_the_smallest_example_is_the_primitives_own_with_the_least_elements():
    (cause,) = root_causes(
        [
            *SOUND,
            case("normal.0", "erf_inv mul", failure(**SLIGHT), params={"shape": "1"}),
            *(
                case(f"erf_inv.{s}", "erf_inv", failure(**SLIGHT), params={"shape": s})
                for s in ("10x10", "9")
            ),
        ]
    )
    assert cause.smallest.result.id == "toy.erf_inv.9"


def test_primitives_that_are_refused_in_the_same_words_share_an_entry(tmp_path):
    missing = [case(f"{p}.0", p, refusal(f"No rule is registered for '{p}'")) for p in ("sort", "eig", "fft")]
    (entry,) = drafted(tmp_path, *SOUND, *missing).values()
    assert entry["match"] == {"uses": {"primitive": ["eig", "fft", "sort"]}} and "example" not in entry
    assert entry["error"]["message"] == "No rule is registered for"


def test_a_draft_from_a_sample_names_an_example_and_no_shapes(tmp_path):
    lost = [case(f"{p}.{n}", p, failure(**LOST_NAN), params={"n": n}) for p in ("max", "min") for n in "37"]
    (entry,) = drafted(tmp_path, *SOUND, *lost, case("max.5", "max", params={"n": "5"}), shard="1/4").values()
    assert entry["match"][0] == {"suite": "toy", "primitive": "max", "dtype": "*float*", "check": "values"}
    assert entry["bound"] == {"check": "values", "expected": "nan"}
    assert entry["example"] == ["toy.max.3", "toy.min.3"]


def test_a_crash_never_withholds_a_case_that_passed_and_a_hang_withholds_larger_ones(tmp_path):
    crash = case("sin.9", "sin add", failure("crash", [], "SIGSEGV in sin"), params={"n": "9"})
    slow = [case(f"lu.{n}", "lu", failure("timeout", [], "no answer"), params={"n": n}) for n in ("64", "99")]
    entries = drafted(tmp_path, *SOUND, crash, *slow, case("lu.8", "lu", params={"n": "8"}), shard="1/4")
    assert entries["sin-crash"]["match"]["params"] == {"n": "9"}
    assert entries["lu-timeout"]["match"] == {"suite": "toy", "primitive": "lu", "params": {"n": {"min": 64}}}


MISSING = """\
# Ticket 7.
[missing]
match = { uses.primitive = ["clz", "population_count"] }
expect = "error"
error = { type = "RuntimeError", message = "no rule" }
reason = "Ours."
"""


def ran(function, is_refused):
    known = refusal("no rule") | {"limitation": "missing"}
    cases = [each for each in every_case() if each.primitive == function and each.tier != "full"]
    outcomes = {True: ("error", "limited", [known]), False: ("ok", "stale", [])}
    return [
        bare_result(
            each, observed, status, failures=failures, limitations=["missing"], uses={function: ["int8"]}
        )
        for place, each in enumerate(cases)
        for observed, status, failures in [outcomes[is_refused(place)]]
    ]


def test_a_primitive_that_the_backend_gains_leaves_its_entry(tmp_path):
    table(tmp_path, MISSING)
    gained, refused = ran("clz", lambda place: False), ran("population_count", lambda place: True)
    assert drafted(tmp_path, *gained[1:], *refused) == tomllib.loads(MISSING)
    assert drafted(tmp_path, *gained, *refused)["missing"]["match"] == {
        "uses": {"primitive": "population_count"}
    }
    assert drafted(tmp_path, *ran("population_count", lambda place: False)) == {}
    assert "# Ticket 7." in (tmp_path / "table.toml").read_text()


def test_a_primitive_that_works_in_part_stays_with_an_example(tmp_path):
    table(tmp_path, MISSING)
    results = ran("clz", lambda place: place == 2)
    entry = drafted(tmp_path, *results)["missing"]
    assert (entry["match"], entry["example"]) == (tomllib.loads(MISSING)["missing"]["match"], results[2].id)


def test_a_second_round_extends_a_draft_but_not_what_its_owner_has_explained(tmp_path):
    first, second, third = (
        [case("sort.0", "sort", refusal(f"sort needs {need}"))] for need in ("axes", "keys", "room")
    )
    drafted(tmp_path, *SOUND, *first)
    (entry,) = drafted(tmp_path, *SOUND, *second).values()
    assert entry["error"]["message"] == ["sort needs axes", "sort needs keys"]
    path = tmp_path / "table.toml"
    path.write_text(path.read_text().replace("Draft, cause not yet known.", "Ours."))
    assert list(drafted(tmp_path, *SOUND, *third)) == ["sort-error", "sort-error-2"]


def test_pruning_spares_clauses_for_other_releases_and_leaves_no_dead_example(tmp_path):
    clauses = '[{ uses.primitive = "clz" }, { uses.primitive = "clz", jax = "<0.10" }]'
    text = MISSING.replace('{ uses.primitive = ["clz", "population_count"] }', clauses)
    table(tmp_path, text + 'example = "lax.clz.int32.jit"\n')
    entry = drafted(tmp_path, *ran("clz", lambda place: False))["missing"]
    assert entry["match"] == [{"uses": {"primitive": "clz"}, "jax": "<0.10"}] and "example" not in entry


def test_a_crash_does_not_withhold_a_feature_that_ran_in_part(tmp_path):
    known = refusal("bad input") | {"stage": "run", "limitation": "known"}
    ran_in_part = replace(case("sort.1", "sort", params={"n": "1"}), status="limited", failures=[known])
    crash = case("sort.2", "sort", failure("crash", [], "SIGSEGV in sort"), params={"n": "2"})
    assert "uses" not in drafted(tmp_path, *SOUND, ran_in_part, crash)["sort-crash"]["match"]


def test_a_lost_nan_downstream_makes_an_inaccuracy_a_wrong_value():
    slight = [case(f"log.{n}", "log", failure(**SLIGHT)) for n in range(3)]
    assert summary(*slight, case("gamma.0", "log", failure(**LOST_NAN))) == [("wrong values", "log", 4, 4)]
