"""Times `check` on distilgpt2 with 1, 3 and 6 layers, and takes the peak memory of its worker.

Usage: python benchmarks/check/pretrained.py, on an idle machine. It needs what examples/distilgpt2.py does.
"""

import resource
import time
from functools import partial
from pathlib import Path

from jax_conformance.harness.device.supervisor import Supervisor
from jax_conformance.harness.device.worker import Worker
from jax_conformance.harness.model.settings import Settings
from jax_conformance.harness.runs.checking import check_here, from_file

EXAMPLE = Path(__file__).parents[2] / "examples" / "distilgpt2.py"


def peak_gigabytes(worker: Worker) -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


if __name__ == "__main__":
    for name in ("one_layer", "three_layers", "program"):
        started = time.perf_counter()
        with Supervisor(Settings()) as process:
            findings = process.call(check_here, partial(from_file, f"{EXAMPLE}:{name}"), {}, True)
            seconds, peak = time.perf_counter() - started, process.call(peak_gigabytes)
        print(
            f"{name}: {findings.verdict}, {len(findings.equations)} equations, {seconds:.0f} s, {peak:.1f} GB"
        )
