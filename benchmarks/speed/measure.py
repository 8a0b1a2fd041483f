"""Measures the speed and memory of whole runs on the CPU, and counts their false alarms over five seeds.

Usage: python benchmarks/speed/measure.py OUT_DIR. It needs Linux and an idle machine, and exits 1 if a run
is not clean.
"""

import json
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from commands import HERE, WORKERS, Usage, conformance
from scaling import scaling

from jax_conformance.harness.model.results import FAILING, Run, load_run

CACHED_SEEDS = (1, 2, 3, 4)
# What stopwatch.py logs after each case: CPU seconds so far, and bytes.
LOG_COLUMNS = np.dtype([(name, float) for name in ("compiling", "running", "resident", "peak")])


@dataclass(frozen=True)
class Timed:
    run: Run
    usage: Usage

    def __str__(self) -> str:
        results = self.run.results.values()
        statuses = Counter(result.status for result in results)
        return (
            f"{len(results):,} cases, {len({(each.suite, each.primitive) for each in results})} primitives, "
            f"{sum(each.inputs for each in results):,} inputs, {self.usage.wall:.0f} s, "
            f"{self.usage.cpu:.0f} CPU-s; {sum(statuses[each] for each in FAILING)} new failures, "
            f"{statuses['stale']} stale, exit {self.usage.exit_code}"
        )


def timed(out: Path, *flags: str, device: str = "cpu", **variables: str) -> Timed:
    usage = conformance(f"--device={device}", f"--workers={WORKERS}", f"--out={out}", *flags, **variables)
    return Timed(load_run(out), usage)


def overhead_and_memory(standard: Timed, logs: Path) -> Iterator[str]:
    workers = [np.loadtxt(path, LOG_COLUMNS, ndmin=1) for path in logs.iterdir()]
    compiling = sum(rows["compiling"][-1] for rows in workers)
    running = sum(rows["running"][-1] for rows in workers)
    yield (
        f"tracing, lowering and compiling: {compiling:.0f} CPU-s; running: {running:.0f} CPU-s; "
        f"the whole run is {standard.usage.cpu / (compiling + running):.2f} times that"
    )
    for rows in sorted(workers, key=len)[-WORKERS:]:
        quarters = ", ".join(f"{np.median(part) / 1e6:.0f}" for part in np.array_split(rows["resident"], 4))
        yield f"a worker's memory: peak {rows['peak'][-1] / 1e6:.0f} MB; medians by quarter {quarters} MB"


def against_the_bare_loop(standard: Timed) -> Iterator[str]:
    results = standard.run.results.values()
    command = [sys.executable, str(HERE / "bare_loop.py")]
    primitives = ",".join({result.primitive for result in results})
    # As many at once as there are workers, so that both sides contend for the machine alike.
    loops = [
        subprocess.Popen([*command, str(part), str(WORKERS), primitives], stdout=subprocess.PIPE)
        for part in range(WORKERS)
    ]
    answers = [json.loads(loop.communicate()[0]) for loop in loops]
    calls = sum((Counter(answer["calls"]) for answer in answers), Counter[str]())
    theirs = calls.total() / sum(answer["seconds"] for answer in answers)
    shared = [result for result in results if result.primitive in calls]
    # The shared primitives bear their share of everything that the run spent, start-up and reports included.
    seconds = (
        standard.usage.cpu * sum(each.seconds for each in shared) / sum(each.seconds for each in results)
    )
    inputs = sum(each.inputs for each in shared)
    yield (
        f"on {len(calls)} shared primitives, the bare loop makes {calls.total():,} calls, {theirs:.1f} "
        f"a CPU-s; the run judges {inputs:,} inputs, {inputs / seconds:.1f} a CPU-s: "
        f"{inputs / seconds / theirs:.1f} times as many"
    )


def figures(out: Path, runs: list[Timed]) -> Iterator[str]:
    yield f"--help: {conformance('--help').wall:.1f} s"
    yield f"list, where no device can open: {conformance('list', JAX_PLATFORMS='none').wall:.1f} s"
    runs.append(timed(out / "smoke", "--tier=smoke", "--strict"))
    yield f"smoke tier: {runs[-1]}"
    logs, cache = out / "logs", out / "cache"
    for folder in (logs, cache):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
    stopwatch = f"{HERE / 'stopwatch.py'}:Stopwatch"
    runs.append(standard := timed(out / "seed-0", "--strict", device=stopwatch, STOPWATCH_LOGS=str(logs)))
    yield f"standard tier, JAX {standard.run.header.versions['jax']}: {standard}"
    yield from overhead_and_memory(standard, logs)
    yield from against_the_bare_loop(standard)
    for seed in CACHED_SEEDS:
        state = "warm" if any(cache.iterdir()) else "empty"
        runs.append(timed(out / f"seed-{seed}", f"--seed={seed}", f"--compilation-cache={cache}"))
        share = runs[-1].usage.wall / standard.usage.wall
        yield f"seed {seed}, {state} cache: {runs[-1]}; {share:.2f} of the time"
    yield f"the cache: {sum(path.stat().st_size for path in cache.iterdir()) / 1e6:.0f} MB"
    yield from scaling(standard.run, out)


def main(out: Path) -> int:
    runs: list[Timed] = []
    for line in figures(out, runs):
        print(line, flush=True)
    return int(any(each.usage.exit_code for each in runs))


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])) if len(sys.argv) == 2 else __doc__)
