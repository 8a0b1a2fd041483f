"""A primitive of one's own: one rule, which serves a suite and `check` alike.

jax-conformance --device=cpu --suite=examples/own_primitive.py
jax-conformance check examples/own_primitive.py:program --device=cpu
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import mlir

from jax_conformance import (
    Harness,
    Rule,
    Ulp,
    families,
    grid,
    harnesses,
    inputs,
    oracle_for,
    register_rule,
)

hypot_p = Primitive("hypot")
hypot_p.def_abstract_eval(lambda x, y: x)
mlir.register_lowering(hypot_p, mlir.lower_fun(jnp.hypot, multiple_results=False))

register_rule("hypot", Rule(np.hypot, Ulp(4)))


@harnesses("hypot", grid(dtype=["float32", "bfloat16"]))
def hypot(dtype: str) -> Harness:
    oracle = oracle_for("hypot", dtype, dtype)
    operands = families((1025,), dtype, inputs.FINITE, others=[(1025,)])
    return Harness(hypot_p.bind, operands, oracle.reference, oracle.tolerance)


def program() -> tuple[Any, Any]:
    return (lambda x: hypot_p.bind(x, jnp.sin(x)).sum()), (jnp.arange(9.0),)
