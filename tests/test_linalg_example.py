"""The Jacobi example, loaded as a user would load it."""

from dataclasses import replace

import jax.numpy as jnp
from support import ROOT, failed_checks, observe, read_results

from jax_conformance.harness.model.loading import load_module


def test_the_example_passes_as_a_suite(cli, tmp_path):
    done = cli(
        "--device=cpu", "--suite=examples/jacobi_suite.py", "--tier=smoke", "--workers=1", f"--out={tmp_path}"
    )
    assert done.returncode == 0, done.stdout + done.stderr
    cases = {case["primitive"]: case for case in read_results(tmp_path)[1].values()}
    assert cases.keys() == {"jacobi_eigh", "rotation_sets", "symmetric_schur", "sweep"}
    assert {case["status"] for case in cases.values()} == {"pass"}
    assert {"flops", "bytes"} <= cases["sweep"]["checks"].keys()


def test_a_sweep_that_is_right_but_slower_breaks_its_budget():
    harness = load_module(str(ROOT / "examples/jacobi_suite.py")).sweep.build("float32", 64)

    def wasteful(a):
        _, v = harness.fn(a)
        b = jnp.matmul(v.T, jnp.matmul(a, v, precision="highest"), precision="highest")
        return (b + b.T) / 2, v

    assert failed_checks(observe(replace(harness, fn=wasteful))) - {"bytes"} == {"flops"}
