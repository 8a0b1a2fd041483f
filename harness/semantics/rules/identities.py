"""Primitives that say where a value lives, or how to differentiate it, and leave it as it is."""

import numpy as np

from jax_conformance.harness.semantics.rule import Rule, Rules


def _unchanged(*operands: np.ndarray) -> np.ndarray | tuple[np.ndarray, ...]:
    return operands[0] if len(operands) == 1 else operands


# These mean something only inside a whole program, so a device is never given one alone.
ANNOTATIONS = (
    *("sharding_constraint", "layout_constraint", "reshard", "mesh_cast", "device_put"),
    *("pvary", "name", "stop_gradient"),
)

RULES: Rules = {
    **dict.fromkeys((*ANNOTATIONS, "copy", "optimization_barrier"), Rule(_unchanged)),
    # It chooses a branch of `platform_dependent`, which the interpreter does without it.
    "platform_index": Rule(lambda: np.ma.masked_all((), np.int32)),
}
