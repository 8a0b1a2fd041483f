"""Every public function of these modules has a case under its own name, or a reason why it has none."""

import importlib
import inspect

import pytest

from jax_conformance.harness.model.catalogue import suite_cases

SUITE_OF = {
    "jax.scipy.special": "scipy",
    "jax.scipy.linalg": "linalg",
    "jax.numpy.linalg": "linalg",
    "jax.random": "random",
    "jax.nn": "nn",
}
LEFT_OUT = {
    "jax.scipy.special.bessel_jn": "deprecated in JAX 0.12, in favour of `jn`",
    "jax.nn.get_scaled_dot_general_config": "builds a record that the cases of scaled_dot_general use",
    "jax.random.Key": "a type, for annotations",
}


def public_functions(module):
    members = vars(importlib.import_module(module)).items()
    return {
        name for name, value in members if name[0] != "_" and callable(value) and not inspect.isclass(value)
    }


@pytest.mark.parametrize("module", SUITE_OF)
def test_each_function_is_either_covered_or_left_out(module):
    covered = {case.primitive for case in suite_cases(f"jax_conformance.suites.{SUITE_OF[module]}")}
    left_out = {path.rpartition(".")[2] for path in LEFT_OUT if path.rpartition(".")[0] == module}
    functions = public_functions(module)
    assert len(functions) > 20
    assert functions - covered - left_out == set()
    assert covered & left_out == set()
