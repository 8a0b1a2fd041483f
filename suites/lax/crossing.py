"""Which functions of this suite cannot be batched or differentiated."""

from jax_conformance import Crossing

_ON_A_MESH = {"ragged_all_to_all": "it exists only under `shard_map`"}
CROSSING = Crossing(
    {
        "vmap": _ON_A_MESH,
        "grad": {
            **_ON_A_MESH,
            "bitwise_* shift_* population_count clz mulhi eq ne lt le gt ge ??_to is_finite "
            "reduce_and reduce_or reduce_xor argmax argmin": "its result is not a float",
            "iota": "it takes no float",
            "bitcast_convert_type nextafter": "it works on bits, and has no slope to compare with",
            "random_gamma_grad": "it is a derivative itself, and JAX promises none of it",
            "igamma_grad_a zeta pmax pmin rng_uniform scatter_apply select_and_scatter "
            "scaled_dot": "JAX defines no derivative",
            "while_loop fori_loop": "it has only a forward mode, which has a case of its own",
        },
    }
)
