"""A short page of each built-in device's worst faults, made from the tables alone."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from packaging.version import Version

from jax_conformance.harness.model.ownership import sealed
from jax_conformance.harness.reports.render import render_template
from jax_conformance.harness.tables.classification import FAULT, NATURES, SEVERITIES, rank
from jax_conformance.harness.tables.lookup import FOLDER
from jax_conformance.harness.tables.parsing import load_table
from jax_conformance.harness.tables.schema import Limitation

FAULTS_LISTED = 6
# As in "JAX 0.10.2, 0.11.2 and 0.12.1". `measured` also names other packages' versions.
_JAX_RELEASES = re.compile(r"JAX ((?:\d+\.\d+\.\d+(?:, | and )?)+)")


def fault_summary() -> str:
    devices = [device_view(path.stem, load_table(path)) for path in sorted(FOLDER.glob("*.toml"))]
    return sealed(render_template("fault_summary.md.j2", devices=devices))


def device_view(name: str, entries: Sequence[Limitation]) -> dict[str, Any]:
    newest = _newest_jax(entries)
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


def _newest_jax(entries: Sequence[Limitation]) -> Version:
    lists = [found for entry in entries for found in _JAX_RELEASES.findall(entry.measured)]
    return max(Version(release) for each in lists for release in re.findall(r"[\d.]+", each))
