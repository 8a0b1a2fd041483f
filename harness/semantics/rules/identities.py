"""Primitives that say where a value lives, or how to differentiate it, and leave it as it is."""

import numpy as np

from jax_conformance.harness.semantics.rule import Rule, Rules


def _unchanged(*operands: np.ndarray) -> np.ndarray | tuple[np.ndarray, ...]:
    return operands[0] if len(operands) == 1 else operands


# These mean something only inside a whole program, so a device is never given one alone.
ANNOTATIONS = (
    *("sharding_constraint", "layout_constraint", "reshard", "mesh_cast", "device_put"),
    *("pvary", "name", "stop_gradient"),
    # What `pcast` becomes. JAX 0.10 has a suffix on two of the names.
    *("preduced", "vary_unreduced_cast", "vary_unreduced_cast_p", "reduced_vary_cast", "reduced_vary_cast_p"),
)

RULES: Rules = {
    **dict.fromkeys((*ANNOTATIONS, "copy", "optimization_barrier"), Rule(_unchanged)),
    # The device chooses the branch of `platform_dependent`. The last one is the default.
    "platform_index": Rule(lambda platforms: np.ma.array(len(platforms) - 1, mask=True)),
}
