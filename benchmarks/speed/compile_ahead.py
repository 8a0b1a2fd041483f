"""Times a run on a mock chip that admits one process, with and without compiling ahead."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
RUN = ("--device=tests/fixtures/chips.py:WithCompiler", "--only=lax", "--shard=1/12", "--recheck=0")

for compilers in (0, 1):
    with tempfile.TemporaryDirectory() as folder:
        command = [
            sys.executable,
            "run_conformance.py",
            *RUN,
            f"--compile-ahead={compilers}",
            f"--out={folder}",
        ]
        started = time.perf_counter()
        done = subprocess.run(
            command, cwd=ROOT, env=os.environ | {"CHIP": folder}, capture_output=True, text=True
        )
        hits = path.read_text().count("\n") if (path := Path(folder, "hits")).exists() else 0
        print(f"--compile-ahead={compilers}: {time.perf_counter() - started:.0f} s, {hits} cache hits")
        print(done.stdout.splitlines()[-2])
