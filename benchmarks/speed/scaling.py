"""What planning, merging, `diff` and `report` cost at several times the usual number of cases."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from commands import HERE, Usage, conformance

from jax_conformance.harness.model.results import Run

COPIES = (1, 5, 10)
SHARDS = 4


def _write_shards(run: Run, copies: int, folder: Path) -> None:
    results = [
        replace(each, id=f"{each.id}.{copy}") for copy in range(copies) for each in run.results.values()
    ]
    for index in range(SHARDS):
        own = {each.id: each for each in results[index::SHARDS]}
        (folder / str(index)).mkdir(parents=True, exist_ok=True)
        Run(replace(run.header, shard=f"{index + 1}/{SHARDS}", planned=len(own)), own).save(
            folder / str(index)
        )


def _usages(run: Run, copies: int, out: Path) -> dict[str, Usage]:
    _write_shards(run, copies, shards := out / f"times-{copies}")
    return {
        "list": conformance("list", f"--suite={HERE / 'multiplied_suite.py'}", COPIES=str(copies)),
        "merge and report, Markdown": conformance("report", shards, f"--out={out / 'scaled.md'}"),
        "merge and report, HTML": conformance("report", shards, f"--out={out / 'scaled.html'}"),
        "merge and diff": conformance("diff", shards, shards),
    }


def scaling(run: Run, out: Path) -> Iterator[str]:
    measured = [_usages(run, copies, out) for copies in COPIES]
    for name in measured[0]:
        costs = (f"{each[name].cpu:.1f} s, {each[name].megabytes:.0f} MB" for each in measured)
        yield f"{name}, at {' | '.join(map(str, COPIES))} times the cases: {' | '.join(costs)}"
