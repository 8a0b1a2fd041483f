"""What every report format shows, worked out once: the matrix and the limitations."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.accuracy import Accuracy, Function
from jax_conformance.harness.model.declarations import Case
from jax_conformance.harness.model.results import FAILING, Result, Run
from jax_conformance.harness.reports.summary import UNSUPPORTED, counted_as
from jax_conformance.harness.tables.classification import (
    FAULT,
    NATURES,
    default_nature,
    default_severity,
    rank,
)
from jax_conformance.harness.tables.lookup import by_function, for_untraced_case
from jax_conformance.harness.tables.schema import Limitation

NOT_CLASSIFIED = "not classified"
_MARKS = {
    "limited": "L",
    "documented": "D",
    "skipped": "S",
    UNSUPPORTED: "U",
    "compiled": "C",
    "stale": "T",
    "not-run": "N",
}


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
    if entry.get("measured"):
        return "measured"
    return "documented" if entry.get("documented") else "unstated"


def has_no_bound(entry: Mapping[str, Any]) -> bool:
    """Whether the entry can excuse garbage."""
    return bool(entry.get("unbounded")) or (entry.get("expect") == "wrong" and "bound" not in entry)


def outcome(result: Result, run: Run) -> str:
    """The status, or "documented" where all that is known of the case's values is from documentation."""
    if result.status == "compiled" and result.documented:
        return "documented"
    sources = {source_of(run.header.limitations.get(name, {})) for name in result.limitations}
    return (
        "documented"
        if sources == {"documented"} and result.status in ("limited", "skipped")
        else counted_as(result)
    )


def titles(runs: Sequence[Run]) -> list[str]:
    """Only backends of one name need their classes, or even their files, to tell them apart."""
    headers = [run.header for run in runs]
    choices = [
        [h.title, f"{h.title}, {h.device.rpartition(':')[2]}", f"{h.title}, {h.device}"] for h in headers
    ]
    counts = Counter(title for each in choices for title in set(each))
    return [next((title for title in each if counts[title] == 1), each[-1]) for each in choices]


def labels(runs: Sequence[Run]) -> list[str]:
    """For each run, the shortest name that tells it from the others."""
    headers = [run.header for run in runs]
    devices = [f"{h.name} compiler" if h.flags.get("compile_only") else h.name for h in headers]
    versioned = [f"{device}, JAX {h.versions.get('jax')}" for device, h in zip(devices, headers, strict=True)]
    names = []
    for short, longer, title in zip(devices, versioned, titles(runs), strict=True):
        if devices.count(short) == 1:
            names.append(short)
        elif versioned.count(longer) == 1:
            names.append(longer)
        else:
            names.append(title)
    return names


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
    marks = "".join(mark for status, mark in _MARKS.items() if counts[status])
    if any(counts[status] for status in FAILING):
        marks = f"!{marks}"
    return f"{counts['pass']}/{counts.total()} {marks}".strip()


def result_matrices(runs: Sequence[Run]) -> list[Matrix]:
    counts: dict[tuple[str, str, str, str], Counter[str]] = defaultdict(Counter)
    for run, device in zip(runs, labels(runs), strict=True):
        for result in run.results.values():
            counts[result.suite, result.primitive, device, result.dtype][outcome(result, run)] += 1
    return _matrices({key: _cell(each) for key, each in counts.items()})


def _row(name: str, entry: Mapping[str, Any]) -> dict[str, Any]:
    # Results of earlier releases lack these keys.
    defaults = {
        "unbounded": "",
        "layer": entry.get("shared", ""),
        "severity": default_severity(entry.get("expect", "")),
        "nature": default_nature(entry.get("documented", False)),
    }
    return {**defaults, **entry, "name": name, "source": source_of(entry), "cases": 0, "by_device": {}}


def _ranked(rows: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    return sorted(rows, key=lambda row: (rank(row["severity"], row["nature"]), -row["cases"], row["name"]))


def nature_counts(rows: Sequence[Mapping[str, Any]]) -> str:
    """Such as "1 fault, 2 documented, 0 stricter, 3 not classified"."""
    counts = Counter(row["nature"] if row["nature"] in NATURES else NOT_CLASSIFIED for row in rows)
    faults = "1 fault" if counts[FAULT] == 1 else f"{counts[FAULT]} faults"
    others = [f"{counts[word]} {word}" for word in (*NATURES, NOT_CLASSIFIED) if word != FAULT]
    return ", ".join([faults, *others])


def applied_limitations(runs: Sequence[Run]) -> list[dict[str, Any]]:
    """The entries that bore on some case, worst first. One that runs share has one row."""
    rows: dict[tuple[str, str], dict[str, Any]] = {}
    for run, device in zip(runs, labels(runs), strict=True):
        current = (result for result in run.results.values() if result.status != "stale")
        covered = Counter(name for result in current for name in (*result.limitations, *result.documented))
        for name, entry in run.header.limitations.items():
            if covered[name]:
                row = rows.setdefault((name, entry.get("reason", "")), _row(name, entry))
                row["cases"] += covered[name]
                row["by_device"][device] = covered[name]
    return _ranked(rows.values())


@dataclass(frozen=True)
class TableView:
    """A limitations table laid over the cases, with nothing run."""

    device: str
    matrices: list[Matrix]
    entries: list[dict[str, Any]]


def _is_stated(accuracy: Accuracy, case: Case) -> bool:
    is_double = case.dtype in ("float64", "complex128")
    return (case.suite == "lax" and Function(case.primitive, case.dtype) in accuracy.figures) or (
        is_double and bool(accuracy.pairs_entry)
    )


def table_view(device: str, entries: Sequence[Limitation], cases: Sequence[Case]) -> TableView:
    covered: Counter[str] = Counter()
    named: dict[tuple[str, str, str, str], list[bool]] = defaultdict(list)
    candidates = by_function(entries)
    for case in cases:
        nearby = candidates(case.suite, case.primitive)
        names = [entry.name for entry in for_untraced_case(nearby, case)]
        names += [entry.name for entry in nearby if entry.accuracy and _is_stated(entry.accuracy, case)]
        covered.update(names)
        named[case.suite, case.primitive, device, case.dtype].append(bool(names))
    affected = {(suite, primitive) for (suite, primitive, _, _), flags in named.items() if any(flags)}
    cells = {
        (suite, primitive, device, dtype): f"{flags.count(True)}/{len(flags)}"
        for (suite, primitive, _, dtype), flags in named.items()
        if (suite, primitive) in affected
    }
    rows = (_row(entry.name, entry.summary()) | {"cases": covered[entry.name]} for entry in entries)
    return TableView(device, _matrices(cells), _ranked(rows))
