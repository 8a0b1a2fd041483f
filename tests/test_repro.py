import os
import subprocess
import sys

import numpy as np
import pytest
from support import ROOT, TOY, faulty

from jax_conformance.harness.model.archives import load_arrays

pytestmark = pytest.mark.slow

# Runs the script as on a machine that has JAX, NumPy and SciPy, and nothing else of ours.
BARE = """
import runpy, sys
sys.modules.update(dict.fromkeys(["absl", "jinja2", "pytest", "rich", "tomlkit", "xdist"]))
sys.argv = ["repro.py"]
try:
    runpy.run_path("repro.py", run_name="__main__")
finally:
    assert "checks.zip" in sys.modules["jax_conformance"].__file__
"""


def script(folder, **env):
    command = [sys.executable, "-I", "-c", BARE]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, env=os.environ | env)


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ("toy.double.float32.n-21.jit", "observed 0.0, expected nan"),
        ("toy.batched.bfloat16.n-21.vmap", "observed 0.0, expected nan"),
        ("toy.double.float32.n-24.jit", "Segmentation fault"),
        ("toy.double.float32.n-26.jit", "Timeout"),
    ],
)
def test_the_script_fails_until_the_fault_is_mended(cli, tmp_path, case, words):
    made = cli("repro", case, faulty("Zoo"), TOY, "--timeout=8", f"--out={tmp_path}")
    assert made.returncode == 0, made.stderr
    notes = (tmp_path / "README.md").read_text()
    assert "input with_nan" in notes and "On the CPU it passes" in notes and "jaxlib" in notes
    assert "stablehlo.add" in (tmp_path / "program.mlir").read_text()
    (argument,) = load_arrays(tmp_path / "inputs.npz")["with_nan"]
    (expected,) = load_arrays(tmp_path / "expected.npz")["with_nan"]
    np.testing.assert_array_equal(expected, 2 * argument.astype("float64"))
    assert (tmp_path / "observed.npz").exists() == ("observed" in words)
    assert (tmp_path / "short.py").exists() == (case.endswith("jit") and words != "Timeout")
    broken = script(tmp_path)
    assert broken.returncode != 0 and words in broken.stdout + broken.stderr
    assert script(tmp_path, MENDED="1").returncode == 0


def test_a_later_draw_is_reproduced_on_the_live_backend_or_else_on_its_copy(cli, tmp_path):
    backend, neighbour, out = tmp_path / "mine.py", tmp_path / "kernels.py", tmp_path / "fault"
    backend.write_text("from kernels import Zoo\n")
    neighbour.write_text((ROOT / "tests/fixtures/faulty.py").read_text())
    words = [f"--device={backend}:Zoo", TOY, "--input=with_nan@2", f"--out={out}"]
    assert "input with_nan@2" in cli("repro", "toy.double.float32.n-21.jit", *words).stdout
    assert list(load_arrays(out / "inputs.npz")) == ["with_nan@2"]
    assert "contains the backend's source" in (out / "README.md").read_text()
    neighbour.write_text("from jax_conformance import Backend as Zoo\n")
    assert script(out).stdout == f"Using the backend in {backend.resolve()}\nThe answer is right.\n"
    backend.unlink()
    copied = script(out)
    assert copied.returncode == 1 and "Using the copy" in copied.stdout
    assert "input with_nan@2" in copied.stdout


def test_a_built_in_case_needs_nothing_but_its_folder(cli, tmp_path):
    case = cli("list", "--only=qr", "--tier=smoke").stdout.split()[0]
    assert "passes on cpu" in cli("repro", case, "--device=cpu", f"--out={tmp_path}").stdout
    assert script(tmp_path).stdout == "The answer is right.\n"
