"""`--compiler-option`."""

import jax.numpy as jnp
import numpy as np
import pytest
from support import ROOT, observe, read_results, run_of, statuses
from test_fuzz_campaigns import device, exit_code
from test_one_meaning import Drifting

from jax_conformance import Close, Harness, families, inputs
from jax_conformance.harness.judging.sources.program import Program
from jax_conformance.harness.model.compiler_options import options_in
from jax_conformance.harness.model.observations import Failure
from jax_conformance.harness.model.settings import Settings
from jax_conformance.harness.reduction.script import script_of

pytestmark = pytest.mark.slow

FAST_MATH = "--compiler-option=xla_cpu_enable_fast_min_max=true"


def test_values_get_their_types_however_they_are_typed():
    texts = ["--a", "b = FALSE", "c=1", "c=-3", "d=0.5", "e=x,y=z", "f=", "optimization_level=o1"]
    right = {"a": True, "b": False, "c": -3, "d": 0.5, "e": "x,y=z", "f": "", "optimization_level": 19}
    assert options_in(texts) == right


def test_diff_shows_what_an_option_breaks(cli, tmp_path):
    words = "--device=cpu", "--only=lax.max.float32.jit,lax.max.float32.*.eager", "--workers=1", "--recheck=0"
    assert cli(*words, f"--out={tmp_path}/plain").returncode == 0
    assert cli(*words, FAST_MATH, f"--out={tmp_path}/fast").returncode == 1
    assert FAST_MATH in read_results(tmp_path / "fast")[1]["lax.max.float32.jit"]["rerun"]
    # An eager call would not get the option.
    assert {status for key, (_, status) in statuses(tmp_path / "fast").items() if "eager" in key} == {
        "skipped"
    }
    done = cli("diff", tmp_path / "plain", tmp_path / "fast")
    assert done.returncode == 1
    assert "compiler_option: none -> xla_cpu_enable_fast_min_max=true" in done.stdout
    assert "another compiler option" in cli(*words, "--resume", f"--out={tmp_path}/fast").stderr


def test_results_of_an_earlier_release_had_no_option():
    assert not run_of().header.differences(run_of(flags={"compiler_option": []}).header)


@pytest.mark.parametrize(
    ("name", "option", "words"),
    [
        ("cpu", "=1", "is not NAME=VALUE"),
        ("cpu", "optimization_level=1", "O0, O1, O2 or O3"),
        ("cpu", "xla_nothing=1", "xla_nothing"),
        (device("Right"), "optimization_level=O1", "ignores compiler options"),
    ],
)
def test_an_option_that_would_not_take_effect_is_refused(cli, tmp_path, name, option, words):
    done = cli("probe", f"--device={name}", f"--compiler-option={option}")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert words in done.stderr


def test_an_option_that_some_programs_lose_fails_those(cli, tmp_path):
    words = f"--device={ROOT}/tests/fixtures/unsafe.py:LosesOptionsInFloat16", "--workers=1", "--recheck=0"
    only = "--only=lax.max.float16.jit,lax.abs.float32.jit"
    done = cli(*words, only, FAST_MATH, f"--out={tmp_path}")
    assert "ignores compiler options" in done.stdout
    assert [status for _, (_, status) in sorted(statuses(tmp_path).items())] == ["pass", "fail"]


def test_a_report_names_only_the_value_that_counts():
    assert run_of(flags={"compiler_option": ["b=2", "a=1", "b=1"]}).header.title.endswith(", a=1, b=1")


def test_a_backend_that_compiles_at_the_first_call_cannot_only_compile(cli):
    done = cli("fuzz", f"--device={ROOT}/tests/fixtures/unsafe.py:Lazy", "--compile-only", "--programs=1")
    assert done.returncode == 2 and "compiles only at the first call" in done.stderr


def test_deterministic_mode_demands_the_same_bits():
    chosen = families((4, 4), "float32", [inputs.positive], others=[(4, 4)])

    class Deterministic(Drifting):
        compiler_options = {"xla_gpu_deterministic_ops": True}  # noqa: RUF012

    harness = Harness(jnp.dot, chosen, np.dot, Close(rtol=1e-5))
    assert not observe(harness, Drifting(1.2e-7)).failures
    assert [each.check for each in observe(harness, Deterministic(1.2e-7)).failures] == ["determinism"]


def test_a_script_has_the_option(tmp_path):
    program = Program(
        "def f(a, b):\n    return [lax.max(a, b)]", [[np.float32([np.nan, 1]), np.float32([1, np.nan])]]
    )
    settings = Settings(compiler_option=[FAST_MATH.partition("=")[2]])
    ending = ["assert np.isnan(got[0]).all()"]
    (tmp_path / "repro.py").write_text(
        script_of(program, Failure("wrong", "judge", ""), ending, settings, is_platform=True)
    )
    assert exit_code(tmp_path / "repro.py") == 1
