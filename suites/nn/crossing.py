"""Which functions of this suite cannot be batched or differentiated."""

from jax_conformance import Crossing

CROSSING = Crossing(
    {
        "grad": {
            "one_hot": "it takes no float",
            "swish hard_swish": "another name for a function that has it",
            "scaled_matmul": "JAX defines no derivative",
        }
    }
)
