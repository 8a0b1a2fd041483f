"""The vendor's example, found by entry points, and a platform that a JAX plugin registers."""

import tomllib

import pytest
from support import ROOT, TOY, read_results

VENDOR = ROOT / "examples" / "vendor"
PLUGIN = """
import jax.extend.backend
from jaxlib import xla_client

def refuse():
    raise RuntimeError("firmware is too old")

def initialize():
    jax.extend.backend.register_backend_factory("second", xla_client.make_cpu_client, priority=-1)
    jax.extend.backend.register_backend_factory("ancient", refuse, priority=-1, fail_quietly=True)
"""


def test_the_vendors_example(cli, tmp_path):
    # What pip would write on installing it.
    project = tomllib.loads((VENDOR / "pyproject.toml").read_text())["project"]
    metadata = tmp_path / "halfpipe_conformance-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text(f"Name: {project['name']}\nVersion: 1.0\n")
    lines = [
        line
        for group, points in project["entry-points"].items()
        for line in (f"[{group}]", *(f"{name} = {value}" for name, value in points.items()))
    ]
    (metadata / "entry_points.txt").write_text("\n".join(lines))
    words = ["--device=halfpipe", "--suite=layers", "--strict", "--workers=1", f"--out={tmp_path}"]
    process = cli(*words, env={"PYTHONPATH": f"{tmp_path}:{VENDOR}"})
    assert process.returncode == 0, process.stdout + process.stderr
    cases = read_results(tmp_path)[1]
    assert cases["layers.rms_norm.float32.n-1.jit"]["status"] == "pass"
    assert cases["layers.rms_norm.float32.n-1.eager"]["status"] == "skipped"
    assert cases["layers.rms_norm.float32.n-129.vmap"]["limitations"] == ["results-stored-as-bfloat16"]
    assert cases["layers.rms_norm.float64.n-129.jit"]["limitations"] == ["no-float64"]


@pytest.fixture
def plugin(tmp_path):
    (tmp_path / "jax_plugins").mkdir()
    (tmp_path / "jax_plugins" / "second.py").write_text(PLUGIN)
    return {"PYTHONPATH": str(tmp_path), "JAX_PLATFORMS": ""}


def test_a_plugins_platform_is_a_device(cli, plugin, tmp_path):
    process = cli("--device=second", TOY, "--tier=smoke", f"--out={tmp_path}", env=plugin)
    header, cases = read_results(tmp_path)
    assert (process.returncode, header["device"]) == (0, "second")
    assert {entry["layer"] for entry in header["limitations"].values()} == {"jax"}
    assert [case["status"] for case in cases.values()] == ["pass", "pass"]


def test_a_plugin_that_fails_to_load_shows_its_own_error(cli, plugin, tmp_path):
    process = cli("--device=ancient", TOY, f"--out={tmp_path}", env=plugin)
    assert process.returncode == 2 and "firmware is too old" in process.stderr
