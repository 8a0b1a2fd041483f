import gc
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from jax_conformance import Backend
from jax_conformance.harness.device.memory import OBJECTS_BETWEEN_COLLECTIONS

ROOT = Path(__file__).parent.parent

os.environ["TPU_SKIP_MDS_QUERY"] = "1"
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")
# Before any test touches JAX, while the CPU can still be given its virtual devices.
Backend("cpu")


def pytest_collection_finish():
    # As in a worker: the collector would otherwise scan all of JAX and every case, again and again.
    gc.freeze()
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)


@pytest.fixture(scope="session")
def cli():
    """Runs the command line from the checkout, in a process of its own."""

    def run(*words, env=None):
        command = [sys.executable, "run_conformance.py", *map(str, words)]
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, env=os.environ | (env or {}))

    return run
