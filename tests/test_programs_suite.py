"""The `programs` suite: stored programs as ordinary cases."""

import numpy as np
import pytest
from support import failed_checks, observe

from jax_conformance import Backend
from jax_conformance.harness.model.declarations import stable_hash
from jax_conformance.suites.programs._stored import harness_of, stored


def record(expression, **fields):
    calls = ['[np.array([1, 2, 3, 4], "float32")]']
    return {"source": f"def f(a):\n    return [{expression}]", "calls": calls, **fields}


class Scaling(Backend):
    def __init__(self, factor):
        super().__init__()
        self.factor = np.float32(factor)

    def run(self, program, args):
        return [x * self.factor for x in program(*args)]


@pytest.mark.parametrize(
    ("expression", "factor", "failed"),
    [
        ("a + a", 1, set()),
        ("a + a", 1 + 2**-23, {"values"}),
        ("a - a", -1, set()),
        ("lax.exp(a)", 1 + 2**-20, set()),
        ("lax.exp(a)", 1.001, {"values"}),
    ],
)
def test_an_exact_output_must_be_equal_and_a_rounded_one_near(expression, factor, failed):
    assert failed_checks(observe(harness_of(record(expression)), Scaling(factor))) == failed


def test_a_sharded_program_gets_its_own_mesh_and_specs():
    shardings = []

    class Watching(Backend):
        def put(self, array, place):
            shardings.append((dict(place.mesh.shape), tuple(place.spec)))
            return super().put(array, place)

    harness = harness_of(record("a + a", mesh=[3, 2], specs='[P("y")]'))
    assert not observe(harness, Watching(), variant="sharded").failures
    assert shardings[0] == ({"x": 3, "y": 2}, ("y",))


def test_a_released_id_keeps_its_program():
    released = [(name, each["source"], each["calls"]) for name, each in stored("generated.toml").items()]
    assert stable_hash(*released[:243]) % 10**8 == 67373955
