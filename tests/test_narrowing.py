"""`update-limitations` only takes cases away from an entry, and keeps what its owner wrote."""

import re
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import failure, run_of, table

from jax_conformance import Harness, grid, harnesses
from jax_conformance.harness.model.catalogue import every_case
from jax_conformance.harness.model.results import bare_result
from jax_conformance.harness.runs import update
from jax_conformance.harness.tables.lint import lint
from jax_conformance.harness.tables.lookup import for_case, in_force
from jax_conformance.harness.tables.parsing import load_table

HARNESS = Harness(abs, dict.fromkeys(["normal", "huge"], lambda rng: ()), reference=abs)
RELEASES = ["0.10.2", "0.12.2"]


def cases_of(primitives, dtypes, sizes):
    rows = grid(dtype=dtypes, n=sizes, variant=["jit", "vmap"]), grid(dtype=dtypes)
    return list(harnesses(primitives, *rows)(lambda n=0: HARNESS).cases("toy"))


CASES = cases_of(["lu", "qr"], ["float32", "float64"], [1, 2, 30])
# With those that a later release may add.
ALL_CASES = cases_of(["lu", "qr", "svd"], ["float16", "float32", "float64"], [1, 2, 3, 30, 31])
CONDITIONS = [
    [
        'primitive = "lu"',
        'Primitive = ["LU", "qr"]',
        'id = "toy.*.jit"',
        *(f'id = "{c.id}"' for c in CASES[:6]),
    ],
    ["", 'dtype = "float*"', 'dtype = ["float32", "float64"]'],
    ["", "", "params = { n = { min = 2 } }", "params.n = [1, 30]", 'params = { N = "3*" }'],
    ["", 'input = ["huge", "normal"]', 'input = "huge", check = "values"'],
    ["", "", 'jax = "<0.12"', 'jax = ">=0.10"'],
]
CLAUSES = st.lists(st.tuples(*map(st.sampled_from, CONDITIONS)), min_size=1, max_size=3)
REST = 'expect = "wrong"  # Ticket 7.\nbound = { error = 9 }\nreason = "Ours; see #7."\n'


def written(clauses, as_tables):
    if as_tables:
        lines = ["\n".join(re.sub(", check", "\ncheck", each) for each in clause) for clause in clauses]
        match = "".join(
            f"# Clause {i}.\n[[known.match]]\n{each}  # End {i}.\n" for i, each in enumerate(lines)
        )
        return f"# Our table.\n[known]\n{REST}{match}"
    lines = [", ".join(filter(None, clause)) for clause in clauses]
    match = "".join(f"  # Clause {i}.\n  {{ {each} }},  # End {i}.\n" for i, each in enumerate(lines))
    return f"# Our table.\n[known]\nmatch = [\n{match}]\n{REST}"


def reach(entries):
    return {
        (release, case.id, name, check)
        for release in [*RELEASES, "0.13.0"]
        for case in ALL_CASES
        for entry in for_case(in_force(entries, "cpu", release), case)
        for name in ("normal", "huge")
        for check in ("values", "order")
        if entry.names("wrong", [name], check)
    }


def run_with(entries, cases, mended, release):
    def result(case):
        if not for_case(in_force(entries, "cpu", release), case):
            return bare_result(case, "ok", "pass")
        if case.id in mended:
            return bare_result(case, "ok", "stale", limitations=["known"])
        return bare_result(
            case, "wrong", "limited", limitations=["known"], failures=[failure(limitation="known")]
        )

    return run_of(*map(result, cases), jax=release)


IDS = st.sets(st.sampled_from([case.id for case in CASES]))


@given(
    CLAUSES, st.booleans(), st.dictionaries(st.sampled_from(RELEASES), IDS, min_size=1), st.just(set()) | IDS
)
def test_narrowing_never_widens_and_keeps_every_comment(
    tmp_path_factory, clauses, as_tables, mended, left_out
):
    folder, text = tmp_path_factory.mktemp("narrowed"), written(clauses, as_tables)
    old = table(folder, text)
    ran = [case for case in CASES if case.id not in left_out]
    runs = [run_with(old, ran, ids, release) for release, ids in mended.items()]
    with patch.object(update, "every_case", lambda settings: CASES):
        update.update_limitations(runs, folder / "table.toml")
    new, revised = load_table(folder / "table.toml").entries, (folder / "table.toml").read_text()

    before, after = reach(old), reach(new)
    assert after <= before
    for release, ids in mended.items():
        still_failing = {case.id for case in CASES} - (ids - left_out)
        assert {each for each in before if each[0] == release and each[1] in still_failing} <= after
        if not left_out:
            assert not [each for each in after if each[0] == release and each[1] in ids]
    assert all(comment in revised for comment in re.findall(r"# [A-Z][^\n]*", text))
    assert [each.summary() | {"match": 0} for each in new] in ([], [old[0].summary() | {"match": 0}])
    assert lint(old, CASES) or not lint(new, CASES)


NEXT = (
    '''# About the next.\n[next]\nmatch.id = "none"\nexpect = "skip"\nreason = """As\n[known]\nsays."""\n'''
)
BODY = ['expect = "wrong"', 'reason = "Ours."']


@pytest.mark.parametrize("mended", [CASES[:1], CASES], ids=["narrowed", "removed"])
@pytest.mark.parametrize(
    "lines",
    [
        ["[known]", *BODY, "[known.match]", 'primitive = "lu"', "", NEXT],
        ["[known]", *BODY, "", NEXT, "[known.match]", 'primitive = "lu"'],
        [*(f"known.{line}" for line in [*BODY, 'match.primitive = "lu"']), "", NEXT],
        [f'known = {{ {", ".join(BODY)}, match = {{ primitive = "lu" }} }}', "", NEXT],
    ],
    ids=["sub-table", "split", "dotted", "inline"],
)
def test_an_edit_leaves_the_next_entry_alone_in_any_layout(tmp_path, lines, mended):
    old = table(tmp_path, "\n".join(lines))
    run = run_with(old, CASES, {case.id for case in mended}, RELEASES[0])
    with patch.object(update, "every_case", lambda settings: CASES):
        update.update_limitations([run], tmp_path / "table.toml")
    new = load_table(tmp_path / "table.toml").entries
    assert NEXT in (tmp_path / "table.toml").read_text() + "\n"
    assert [case for case in CASES if for_case(new, case)] == [
        case for case in CASES if for_case(old, case) and case not in mended
    ]


def test_a_clause_that_still_fails_stays_as_it_was_typed(tmp_path):
    kept, mended = "lax.logistic.float32.shape-259x257.jit", "lax.logistic.float16.jit"
    text = (
        f'[known]\nmatch = [\n  # Tiled.\n  {{id="{kept}"}},\n  # Half.\n  {{ id = "{mended}" }},\n]\n{REST}'
    )
    entries = table(tmp_path, text)
    (tmp_path / "table.toml").write_text(text, newline="\r\n")
    cases = [case for case in every_case() if case.primitive == "logistic"]
    update.update_limitations([run_with(entries, cases, {mended}, RELEASES[0])], tmp_path / "table.toml")
    expected = text.replace(f'  {{ id = "{mended}" }},\n', "").replace("\n", "\r\n")
    assert (tmp_path / "table.toml").read_bytes().decode() == expected
