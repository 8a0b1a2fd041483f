"""A primitive of one's own: one rule, which serves a suite and `check` alike."""

import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import mlir

from jax_conformance import (
    Harness,
    Rule,
    Ulp,
    check,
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


if __name__ == "__main__":
    print(check(lambda x: hypot_p.bind(x, jnp.sin(x)).sum(), (jnp.arange(9.0),)))
