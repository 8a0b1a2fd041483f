"""Which functions of this suite cannot be batched or differentiated."""

from jax_conformance import Crossing

CROSSING = Crossing(
    {
        "vmap": {
            "prng_* stateful_uniform sample_block to_pallas_key": "it runs inside a Pallas kernel",
            "rng_bit_generator": "JAX documents that a batch uses only its first state",
        },
        "grad": {"*": "a draw has no reference to difference; its slopes have cases of their own"},
    }
)
