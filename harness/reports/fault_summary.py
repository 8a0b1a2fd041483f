"""A short page of each built-in table's worst faults, made from the tables alone."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from jax_conformance.harness.model.ownership import sealed
from jax_conformance.harness.reports.render import render_template
from jax_conformance.harness.tables.classification import FAULT, NATURES, SEVERITIES, rank
from jax_conformance.harness.tables.layers import FOLDER
from jax_conformance.harness.tables.parsing import load_table
from jax_conformance.harness.tables.schema import Limitation

FAULTS_LISTED = 6


def fault_summary() -> str:
    tables = map(load_table, sorted(FOLDER.glob("*.toml")))
    devices = [device_view(table.path.stem, table.entries) for table in tables if table.entries]
    return sealed(render_template("fault_summary.md.j2", devices=devices))


def device_view(name: str, entries: Sequence[Limitation]) -> dict[str, Any]:
    newest = max(release for entry in entries for release in entry.releases)
    faults = [
        entry
        for entry in entries
        if entry.nature == FAULT and any(clause.jax.contains(newest) for clause in entry.match)
    ]
    # The sort is stable, so a table puts its worst faults first.
    faults.sort(key=lambda entry: rank(entry.severity, entry.nature))
    counts = Counter((entry.severity, entry.nature) for entry in entries)
    rows = {
        severity: [counts[severity, nature] for nature in (*NATURES, "")] for severity in (*SEVERITIES, "")
    }
    return {
        "name": name,
        "counts": {severity: row for severity, row in rows.items() if any(row)},
        "jax": newest,
        "fault_count": len(faults),
        "worst": faults[:FAULTS_LISTED],
    }
