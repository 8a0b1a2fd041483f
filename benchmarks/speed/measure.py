"""Measures the speed and memory of the smoke and standard tiers on the CPU.

Usage: python benchmarks/speed/measure.py OUT_DIR. It needs Linux and an idle machine, and exits 1 if a run
is not clean.
"""

import json
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from commands import HERE, WORKERS, Usage, conformance
from scaling import scaling

from jax_conformance.harness.model.results import Result, Run, load_run

JAX_STAGES = ("tracing", "compiling", "running")


@dataclass(frozen=True)
class Timed:
    run: Run
    usage: Usage
    # For each worker, what stopwatch.py logged after each case.
    logs: list[list[dict[str, Any]]]

    @property
    def results(self) -> Collection[Result]:
        return self.run.results.values()

    def spent(self, results: Collection[Result]) -> Counter[str]:
        ids, total = {result.id for result in results}, Counter[str]()
        for row in (row for log in self.logs for row in log if row["id"] in ids):
            total.update(row["spent"])
        total["named inputs"] = sum(result.inputs for result in results) - total["redraws"]
        return total

    def counts(self, results: Collection[Result]) -> str:
        spent, functions = self.spent(results), {(each.suite, each.primitive) for each in results}
        return (
            f"{len(functions)} functions, {len(results):,} cases, {spent['programs']:,} programs, "
            f"{spent['named inputs']:,} named inputs, {spent['redraws']:,} redraws"
        )

    def __str__(self) -> str:
        statuses = Counter(result.status for result in self.results)
        return (
            f"{self.counts(self.results)}; {self.usage.wall:.0f} s, {self.usage.cpu:.0f} CPU-s; "
            f"{dict(statuses)}, exit {self.usage.exit_code}"
        )


def timed(out: Path, tier: str) -> Timed:
    shutil.rmtree(logs := out / f"{tier}-logs", ignore_errors=True)
    logs.mkdir(parents=True)
    flags = [f"--device={HERE / 'stopwatch.py'}:Stopwatch", f"--workers={WORKERS}", f"--tier={tier}"]
    usage = conformance(*flags, "--strict", f"--out={out / tier}", STOPWATCH_LOGS=str(logs))
    rows = [list(map(json.loads, path.read_text().splitlines())) for path in logs.iterdir()]
    return Timed(load_run(out / tier), usage, rows)


def by_suite(standard: Timed) -> Iterator[str]:
    for suite in sorted({result.suite for result in standard.results}):
        results = [result for result in standard.results if result.suite == suite]
        minutes = sum(result.seconds for result in results) / WORKERS / 60
        yield f"  {suite}: {standard.counts(results)}, {minutes:.1f} minutes"


def overhead_and_memory(standard: Timed) -> Iterator[str]:
    spent = standard.spent(standard.results)
    seconds = {stage: spent[stage] for stage in JAX_STAGES}
    seconds["all else"] = standard.usage.cpu - sum(seconds.values())
    yield ", ".join(
        f"{name} {each:.0f} CPU-s ({each / standard.usage.cpu:.1%})" for name, each in seconds.items()
    )
    for rows in sorted(standard.logs, key=len)[-WORKERS:]:
        quarters = np.array_split([row["resident"] for row in rows], 4)
        medians = ", ".join(f"{np.median(part) / 1e6:.0f}" for part in quarters)
        yield f"a worker's memory: peak {rows[-1]['peak'] / 1e6:.0f} MB; medians by quarter {medians} MB"


def against_the_bare_loop(standard: Timed) -> Iterator[str]:
    command = [sys.executable, str(HERE / "bare_loop.py")]
    primitives = ",".join({result.primitive for result in standard.results})
    # As many at once as there are workers, so that both sides contend for the machine alike.
    loops = [
        subprocess.Popen([*command, str(part), str(WORKERS), primitives], stdout=subprocess.PIPE)
        for part in range(WORKERS)
    ]
    answers = [json.loads(loop.communicate()[0]) for loop in loops]
    calls = sum((Counter(answer["calls"]) for answer in answers), Counter[str]())
    theirs = calls.total() / sum(answer["seconds"] for answer in answers)
    yield f"{len(calls)} shared primitives, the bare loop: {calls.total():,} calls, {theirs:.1f} a CPU-s"
    shared = [result for result in standard.results if result.primitive in calls]
    # The shared primitives bear their share of everything that the run spent, start-up and reports included.
    share = sum(each.seconds for each in shared) / sum(each.seconds for each in standard.results)
    spent = standard.spent(shared)
    for name in ("programs", "named inputs", "redraws"):
        ours = spent[name] / (standard.usage.cpu * share)
        yield f"  the run: {spent[name]:,} {name}, {ours:.1f} a CPU-s, {ours / theirs:.2f} times as many"


def main(out: Path) -> int:
    sys.stdout.reconfigure(line_buffering=True)
    print(f"--help: {conformance('--help').wall:.1f} s")
    print(f"list, where no device can open: {conformance('list', JAX_PLATFORMS='none').wall:.1f} s")
    print(f"smoke tier: {(smoke := timed(out, 'smoke'))}")
    standard = timed(out, "standard")
    print(f"standard tier, JAX {standard.run.header.versions['jax']}: {standard}")
    for part in (by_suite, overhead_and_memory, against_the_bare_loop):
        print(*part(standard), sep="\n")
    print(*scaling(standard.run, out), sep="\n")
    return int(bool(smoke.usage.exit_code or standard.usage.exit_code))


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])) if len(sys.argv) == 2 else __doc__)
