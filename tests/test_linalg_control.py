"""The control: LAPACK, computing in the same dtype, meets every contract."""

import pytest
from linalg_controls import CONTROLS, failures

from jax_conformance.suites.linalg import contracts


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
@pytest.mark.parametrize("name", CONTROLS)
def test_lapack_meets_the_contract(name, dtype):
    assert failures(name, dtype, 3 if dtype in ("float64", "complex64") else 11) == set()


def test_every_contract_has_a_control():
    assert {contract.__name__ for contract, _, _ in CONTROLS.values()} == set(contracts.__all__)
