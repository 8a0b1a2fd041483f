"""What every report format shows, worked out once: the matrix, the limitations, the news."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jax_conformance.harness import dtypes
from jax_conformance.harness.declarations import Case
from jax_conformance.harness.results import NEWS, Result, Run
from jax_conformance.limitations.schema import Limitation
from jax_conformance.limitations.tables import for_case

_MARKS = {"limited": "L", "documented": "D", "skipped": "S", "compiled": "C", "stale": "T", "not-run": "N"}


@dataclass(frozen=True)
class Matrix:
    """One suite's table. A row is a primitive, a device, and a cell for each dtype."""

    suite: str
    dtypes: list[str]
    rows: list[tuple[str, str, list[str]]]


def dtype_order(names: Iterable[str]) -> list[str]:
    names = set(names)
    return [name for name in dtypes.ALL if name in names] + sorted(names - set(dtypes.ALL))


def source_of(entry: Mapping[str, Any]) -> str:
    return "measured" if entry.get("measured") else "documented" if entry.get("documented") else "unstated"


def outcome(result: Result, run: Run) -> str:
    """The status, or "documented" where all that excused the case is taken from documentation."""
    sources = {source_of(run.header.limitations.get(name, {})) for name in result.limitations}
    return (
        "documented"
        if sources == {"documented"} and result.status in ("limited", "skipped")
        else result.status
    )


def _matrices(cells: Mapping[tuple[str, str, str, str], str]) -> list[Matrix]:
    """From the text of each (suite, primitive, device, dtype)."""
    suites: dict[str, dict[tuple[str, str], dict[str, str]]] = defaultdict(lambda: defaultdict(dict))
    for (suite, primitive, device, dtype), text in sorted(cells.items()):
        suites[suite][primitive, device][dtype] = text
    matrices = []
    for suite, rows in suites.items():
        columns = dtype_order(dtype for row in rows.values() for dtype in row)
        filled = [(*key, [row.get(dtype, "") for dtype in columns]) for key, row in rows.items()]
        matrices.append(Matrix(suite, columns, filled))
    return matrices


def _cell(counts: Counter[str]) -> str:
    marks = "!" * any(counts[status] for status in NEWS) + "".join(m for s, m in _MARKS.items() if counts[s])
    return f"{counts['pass']}/{counts.total()} {marks}".strip()


def result_matrices(runs: Sequence[Run]) -> list[Matrix]:
    counts: dict[tuple[str, str, str, str], Counter[str]] = defaultdict(Counter)
    for run in runs:
        for result in run.results.values():
            counts[result.suite, result.primitive, run.header.title, result.dtype][outcome(result, run)] += 1
    return _matrices({key: _cell(each) for key, each in counts.items()})


def _ranked(entries: Mapping[str, Mapping[str, Any]], covered: Counter[str]) -> list[dict[str, Any]]:
    rows = [
        {**entry, "name": name, "cases": covered[name], "source": source_of(entry)}
        for name, entry in entries.items()
    ]
    return sorted(rows, key=lambda row: (-row["cases"], row["name"]))


def applied_limitations(run: Run) -> list[dict[str, Any]]:
    """The entries that excused some case, the one that covered most first."""
    covered = Counter(name for r in run.results.values() if r.status != "stale" for name in r.limitations)
    return [row for row in _ranked(run.header.limitations, covered) if row["cases"]]


@dataclass(frozen=True)
class TableView:
    """A limitations table laid over the cases, with nothing run."""

    device: str
    matrices: list[Matrix]
    entries: list[dict[str, Any]]


def table_view(device: str, entries: Sequence[Limitation], cases: Sequence[Case]) -> TableView:
    covered: Counter[str] = Counter()
    named: dict[tuple[str, str, str, str], list[bool]] = defaultdict(list)
    for case in cases:
        names = [entry.name for entry in for_case(entries, case)]
        covered.update(names)
        named[case.suite, case.primitive, device, case.dtype].append(bool(names))
    affected = {key[:2] for key, flags in named.items() if any(flags)}
    cells = {key: f"{sum(flags)}/{len(flags)}" for key, flags in named.items() if key[:2] in affected}
    return TableView(device, _matrices(cells), _ranked({e.name: e.summary() for e in entries}, covered))
