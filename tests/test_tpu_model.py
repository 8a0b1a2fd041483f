"""The model of a TPU passes with its own table, and fails if any one function is worse than published."""

import json
import os
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fixtures.chips import FourTimesWorse
from scipy import special
from support import read_results

from jax_conformance.harness.device.supervisor import Supervisor
from jax_conformance.harness.judging.cases.running import run_case
from jax_conformance.harness.model.catalogue import cases_by_id
from jax_conformance.harness.model.settings import Settings

pytestmark = pytest.mark.slow


def each_function_worse(worker):
    statuses = {}
    for name in sorted({each.name for each in worker.accuracy.figures if each.dtype == "float32"} - {"rem"}):
        (case,) = cases_by_id((), [f"lax.{name}.float32.jit"])
        os.environ["WORSE"] = name
        jax.clear_caches()
        statuses[name] = run_case(worker, case).status
    return statuses


def open_worse(generation):
    os.environ["GENERATION"] = generation
    return FourTimesWorse()


@pytest.mark.parametrize("generation", ["v5e", "v6e"])
def test_any_function_that_is_four_times_worse_fails(generation):
    with Supervisor(Settings(), opener=partial(open_worse, generation)) as process:
        statuses = process.call(each_function_worse)
    # An older JAX lacks some of the functions.
    wanted = {name: "fail" if hasattr(jax.lax, name) else "skipped" for name in statuses}
    assert len(statuses) == 29 and statuses == wanted


def errors_in_eps(worker):
    x = np.random.default_rng(0).uniform(5, 50, 64).astype("float32")
    wide, column = x.astype("float64"), x.reshape(32, 2)
    programs = {
        "lgamma": (jax.lax.lgamma, x, special.gammaln(wide)),
        "digamma": (jax.lax.digamma, x, special.digamma(wide)),
        "outer": (lambda x: jnp.einsum("i,j->ij", x, x), x, np.outer(wide, wide)),
        "matmul": (lambda x: x @ x.T, column, column.astype("float64") @ column.T),
    }
    return {
        name: float(np.abs(np.asarray(worker.backend.compile(fn, [arg])(arg)) / right - 1).max() * 2**23)
        for name, (fn, arg, right) in programs.items()
    }


def test_the_model_spares_what_a_tpu_computes_by_plain_arithmetic():
    with Supervisor(Settings(device="tpu-model")) as process:
        errors = process.call(errors_in_eps)
    assert errors["outer"] <= 1 and errors["matmul"] > 1000
    assert (errors["lgamma"] <= 4) == (jax.__version_info__ >= (0, 12))
    assert (errors["digamma"] <= 4) == (jax.__version_info__ >= (0, 12, 1))


def test_the_root_cause_is_the_worse_function(cli, tmp_path):
    words = [
        "--tier=smoke",
        "--only=log1p,exp,exponential,laplace,uniform",
        "--recheck=0",
        f"--out={tmp_path}",
    ]
    done = cli("--device=tests/fixtures/chips.py:FourTimesWorse", *words, env={"WORSE": "log1p"})
    (cause,) = done.stdout.partition("Root causes, worst first:\n")[2].partition("\n\n")[0].splitlines()[1:]
    assert done.returncode == 1 and " log1p (lax.log1p.float32.jit)" in cause


def test_a_run_is_limited_and_called_a_model(cli, tmp_path):
    only = "lax.exp.float32.jit,lax.rem.float32.jit,lax.add.float64.jit"
    assert cli("--device=tpu-model", "--topology=v6e", f"--only={only}", f"--out={tmp_path}").returncode == 0
    header, cases = read_results(tmp_path)
    assert header["device_kind"] == "a model of TPU v6 lite"
    assert {case["status"] for case in cases.values()} == {"limited"}
    assert cases["lax.exp.float32.jit"]["limitations"] == ["tpu-v6e-accuracy"]


def test_check_shows_what_the_arithmetic_does_to_a_program(cli, tmp_path):
    program = tmp_path / "program.py"
    program.write_text(
        "import jax, numpy as np\n"
        "x = np.random.default_rng(0).standard_normal((16, 16), 'float32')\n"
        "def program(): return lambda x: jax.nn.log_softmax(x @ x), (x,)\n"
    )
    done = cli("check", f"{program}:program", "--device=tpu-model", f"--out={tmp_path}")
    (output,) = json.loads((tmp_path / "check.json").read_text())["outputs"]
    assert done.returncode == 0 and 1e-4 < output["error"] < 1e-1
    assert "[tpu-v2-to-v5e-accuracy]" in done.stdout and "no measurement" in done.stdout
