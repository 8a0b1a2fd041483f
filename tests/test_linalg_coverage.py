"""The suite keeps up with `jax.lax.linalg`: its operations, their switches and their algorithms."""

import inspect

import pytest
from jax import lax
from jax.extend.core import Primitive

from jax_conformance.harness.model.catalogue import suite_cases

CASES = [case for case in suite_cases("jax_conformance.suites.linalg") if not case.aspect]


def test_every_primitive_and_function_has_a_harness():
    exported = vars(lax.linalg)
    primitives = {name.removesuffix("_p") for name, value in exported.items() if isinstance(value, Primitive)}
    functions = {name for name, value in exported.items() if callable(value) and not inspect.isclass(value)}
    assert "qr" in primitives & functions
    assert primitives | functions <= {case.primitive for case in CASES if case.tier == "smoke"}


@pytest.mark.parametrize(
    ("primitive", "algorithms"),
    [("eig", "EigImplementation"), ("eigh", "EighImplementation"), ("svd", "SvdAlgorithm")],
)
def test_every_algorithm_has_a_case(primitive, algorithms):
    declared = {case.params["algorithm"] for case in CASES if case.primitive == primitive}
    assert {each.name.lower() for each in getattr(lax.linalg, algorithms)} <= declared


@pytest.mark.parametrize(
    ("primitive", "switches"),
    [
        ("cholesky", ["symmetrize_input"]),
        ("eig", ["left", "right"]),
        ("eigh", ["lower", "symmetrize_input", "sort_eigenvalues"]),
        ("ormqr", ["left", "transpose"]),
        ("qr", ["full_matrices", "pivoting"]),
        ("schur", ["vectors", "sort_eig_vals"]),
        ("svd", ["full_matrices", "compute_uv"]),
        ("triangular_solve", ["left_side", "lower", "transpose_a", "conjugate_a", "unit_diagonal"]),
    ],
)
def test_every_combination_of_switches_has_a_case(primitive, switches):
    cases = [case for case in CASES if case.primitive == primitive and case.tier != "full"]
    assert len({tuple(case.params[name] for name in switches) for case in cases}) == 2 ** len(switches)
