"""Writes what `check` found: `check.json`, and a page that plots error against bound along the program."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from jax_conformance.harness.judging.programs.findings import FORMAT, Findings, Row
from jax_conformance.harness.model.files import checksum, replacing
from jax_conformance.harness.model.ownership import is_free, refuse_to_replace, remove_own, scripts_of, sealed
from jax_conformance.harness.reports.render import render_template

DATA, PAGE = "check.json", "check.html"
_OPENINGS = {
    DATA: r'\{\n "format": \d+,\n "verdict": ',
    PAGE: r"<!doctype html>\n(<.*\n){4}<title>JAX program check",
}
# The plot's range of error over bound, in powers of ten. Zero and infinity have a line each beyond it.
LOWEST, HIGHEST = -3, 3
CLOSEST_LISTED = 15


def clear_findings(folder: Path) -> None:
    """If this check ends with no verdict, the last one's must not speak for it."""
    openings = {folder / name: opening for name, opening in _OPENINGS.items()}
    # A kernel's script has the checksum of its arguments.
    script, arguments = folder / "culprit-1.py", folder / "culprit-1.npz"
    if not is_free(arguments) and (
        is_free(script) or checksum(arguments).encode() not in script.read_bytes()
    ):
        raise refuse_to_replace(arguments)
    remove_own(openings | scripts_of(folder / DATA, "culprit"))
    arguments.unlink(missing_ok=True)


def save_findings(
    findings: Findings, program: str, folder: Path, scripts: Mapping[int, Mapping[str, str | bytes]]
) -> list[str]:
    """`scripts` has files by suffix for some culprits, by number. Returns the names of those scripts."""
    names = {number: f"culprit-{number}.py" for number, files in scripts.items() if files}
    texts = {
        f"culprit-{number}{suffix}": text for number in names for suffix, text in scripts[number].items()
    }
    culprits = [replace(each, repro=names.get(each.number)) for each in findings.culprits]
    data = {"format": FORMAT, **asdict(replace(findings, culprits=culprits, parts={})), "program": program}
    del data["parts"]
    texts |= {DATA: json.dumps(data, indent=1, allow_nan=False) + "\n", PAGE: _page(findings, program)}
    for name, text in texts.items():
        with replacing(folder / name) as draft:
            draft.write_bytes(text if isinstance(text, bytes) else text.encode())
    return list(names.values())


def _height(excess: float | None) -> float:
    """From 0, for an exact result, to 1, for one with no finite error."""
    if excess is None:
        return 1.0
    if excess == 0:
        return 0.0
    return (min(max(math.log10(excess), LOWEST), HIGHEST) - LOWEST + 1) / (HIGHEST - LOWEST + 2)


def _page(findings: Findings, program: str) -> str:
    last = max((row.number for row in findings.equations), default=1)

    def point(row: Row) -> dict[str, Any]:
        return {"row": row, "along": (row.number - 0.5) / last, "height": _height(row.excess)}

    ticks = {"exact": 0.0, **{f"{10.0**n:g}": _height(10.0**n) for n in range(LOWEST, HIGHEST + 1)}, "∞": 1.0}
    inexact = [row for row in findings.equations if row.status in ("right", "limited") and row.excess]
    page = render_template(
        "check.html.j2",
        findings=findings,
        program=program,
        # Culprits are drawn last, and so on top.
        points=sorted(map(point, findings.equations), key=lambda each: each["row"].status == "wrong"),
        ticks=ticks,
        last=last,
        most_digits=math.ceil(max((row.digits or 1 for row in findings.equations), default=1)),
        marks={each.number: each for each in findings.unstable},
        closest=sorted(inexact, key=lambda row: -(row.excess or 0))[:CLOSEST_LISTED],
    )
    return sealed(page)
