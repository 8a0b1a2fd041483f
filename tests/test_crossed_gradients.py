"""Gradients crossed with `vmap` and sharding, and at ties: each catches what a plain gradient does not."""

import jax.numpy as jnp
import numpy as np
import pytest
from support import failed_checks, observe

from jax_conformance import Backend, Derivative, Harness, Ulp, families, inputs
from jax_conformance.suites.lax.subgradients import check_shares


def product(**fields):
    chosen = families((8, 4), "float32", [inputs.normal], others=[(8, 4)])
    return Harness(jnp.multiply, chosen, np.multiply, Ulp(1), **fields)


def running(change):
    class Changed(Backend):
        def run(self, program, args):
            return change(*super().run(program, args))

    return Changed()


@pytest.mark.parametrize("only", [None, 0, 1])
@pytest.mark.parametrize("variant", ["vmap_grad", "grad_vmap"])
def test_gradients_of_members_may_not_be_mixed_up(variant, only):
    axes = {"variant": variant, "vmap_only": only}
    assert not observe(product(), **axes).failures
    mixed = running(lambda value, pushed, pulled: (value, pushed, [jnp.roll(g, 1, 0) for g in pulled]))
    assert failed_checks(observe(product(), mixed, **axes)) == {"vjp"}


@pytest.mark.parametrize(("variant", "shape"), [("vmap_grad", (3, 8, 4)), ("grad_vmap", (8, 4))])
def test_a_shared_argument_has_a_gradient_for_each_member_or_their_sum(variant, shape):
    shapes = set()
    backend = running(lambda *outputs: shapes.add(outputs[2][0].shape) or outputs)
    exact = Derivative(jvp=lambda args, tangents: args[0] * tangents[1] + tangents[0] * args[1])
    assert not observe(product(derivative=exact), backend, variant=variant, vmap_only=1).failures
    assert shapes == {shape}


def test_a_sharded_gradient_is_split_and_judged():
    shards = set()

    def change(value, pushed, pulled):
        shards.update(g.addressable_shards[0].data.shape for g in pulled)
        return value, pushed, [g * 1.001 for g in pulled]

    assert failed_checks(observe(product(), running(change), variant="sharded_grad", layout="x")) == {"vjp"}
    assert shards == {(4, 4)}


@pytest.mark.parametrize(
    ("shares", "failed"),
    [
        ([0.5, 0.5, 0, 0], set()),
        ([0, 1, 0, 0], set()),
        ([1, 1, 0, 0], {"total-forward"}),
        ([0.5, 0.4999, 0, 0], {"total-forward"}),
        ([1.5, -0.5, 0, 0], {"shares-forward"}),
        ([0.5, 0.4999, 0.0001, 0], {"shares-forward"}),
        ([0.5, 0, 0, 0.5], {"shares-forward"}),
        ([np.nan, 1, 0, 0], {"shares-forward", "total-forward"}),
    ],
)
def test_a_subgradient_averages_the_equal_operands_in_reach(shares, failed):
    x, reach = np.array([2.0, 2, 1, 2]), np.array([[True, True, True, False]])
    measures = check_shares("forward", np.array([shares], float), x[:1], x, reach, "float32")
    assert {measure.check for measure in measures if not measure.ok} == failed
