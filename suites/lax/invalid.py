"""Invalid arguments, which every backend must refuse. Each call gets a float32 matrix of shape (4, 6)."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jax import lax

from jax_conformance import Harness, Raises, families, harnesses, inputs
from jax_conformance.suites.lax._grids import standard

ROW_GATHER = lax.GatherDimensionNumbers(offset_dims=(1,), collapsed_slice_dims=(0,), start_index_map=(0,))
ROW_SCATTER = lax.ScatterDimensionNumbers(
    update_window_dims=(1,), inserted_window_dims=(0,), scatter_dims_to_operand_dims=(0,)
)
INDICES = np.zeros((2, 1), np.int32)


def _convolve(x: Any, features: int = 4, **options: Any) -> Any:
    options = {"window_strides": (1,), "padding": "VALID", **options}
    return lax.conv_general_dilated(x[None], lax.full((2, features, 3), np.float32(1)), **options)


# For each primitive and each flaw: the call, and words that the error must have.
CALLS: dict[str, dict[str, tuple[Callable[[Any], Any], str]]] = {
    "dot_general": {
        "unequal_contraction": (
            lambda x: lax.dot_general(x, x, (((1,), (0,)), ((), ()))),
            "contracting dimensions",
        ),
        "unequal_batches": (lambda x: lax.dot_general(x, x, (((), ()), ((0,), (1,)))), "batch dimensions"),
        "repeated_axis": (lambda x: lax.dot_general(x, x, (((0, 0), (0, 0)), ((), ()))), "distinct"),
        "unknown_precision": (lambda x: lax.dot(x, x.T, precision="best"), "[Pp]recision"),
    },
    "conv_general_dilated": {
        "unequal_features": (lambda x: _convolve(x, features=3), "feature"),
        "indivisible_groups": (lambda x: _convolve(x, feature_group_count=3), "feature_group_count"),
        "unknown_padding": (lambda x: _convolve(x, padding="FULL"), "padding"),
        "named_padding_with_dilation": (lambda x: _convolve(x, padding="SAME", lhs_dilation=(2,)), "padding"),
    },
    "fft": {
        "four_axes": (
            lambda x: lax.fft(x.reshape(2, 2, 2, 3), lax.FftType.FFT, (2, 2, 2, 3)),
            "rank|dimensions",
        ),
        "unequal_length": (lambda x: lax.fft(x, lax.FftType.FFT, (5,)), "fft_lengths"),
        "complex_rfft": (lambda x: lax.fft(x + 1j, lax.FftType.RFFT, (6,)), "real"),
        "half_precision": (lambda x: lax.fft(x.astype(np.float16), lax.FftType.RFFT, (6,)), "float32"),
    },
    "sort": {
        "unequal_shapes": (lambda x: lax.sort((x, x.T)), "shapes"),
        "too_many_keys": (lambda x: lax.sort((x, x), num_keys=3), "num_keys"),
        "no_such_axis": (lambda x: lax.sort(x, dimension=2), "out of bounds"),
    },
    "top_k": {
        "negative_k": (lambda x: lax.top_k(x, -1), "nonnegative"),
        "k_too_large": (lambda x: lax.top_k(x, 7), "no larger"),
        "complex": (lambda x: lax.top_k(x + 1j, 2), "complex"),
    },
    "argmax": {
        "empty_axis": (lambda x: lax.argmax(x[:0], 0, np.int32), "empty"),
        "float_index": (lambda x: lax.argmax(x, 0, np.float32), "integer"),
    },
    "reduce_sum": {
        "repeated_axis": (lambda x: lax.reduce_sum(x, (0, 0)), "duplicate"),
        "no_such_axis": (lambda x: lax.reduce_sum(x, (2,)), "out.of.bounds"),
    },
    "reduce_and": {"float": (lambda x: lax.reduce_and(x, (0,)), "bool or int")},
    "cumsum": {"no_such_axis": (lambda x: lax.cumsum(x, 2), "out of bounds")},
    "reduce_window": {
        "window_rank": (
            lambda x: lax.reduce_window(x, 0.0, lax.add, (2,), (1,), [(0, 0)]),
            "window_dimensions",
        ),
        "zero_stride": (lambda x: lax.reduce_window(x, 0.0, lax.add, (2, 2), (1, 0)), "window_strides"),
    },
    "gather": {
        "float_indices": (lambda x: lax.gather(x, x[:, :1], ROW_GATHER, (1, 6)), "integer"),
        "window_too_large": (lambda x: lax.gather(x, INDICES, ROW_GATHER, (1, 7)), "out of range"),
        "collapsed_window": (lambda x: lax.gather(x, INDICES, ROW_GATHER, (2, 6)), "collapse"),
        "unknown_mode": (lambda x: lax.gather(x, INDICES, ROW_GATHER, (1, 6), mode="wrap"), "mode"),
    },
    "scatter": {
        "float_indices": (lambda x: lax.scatter(x, x[:, :1], x, ROW_SCATTER), "integer"),
        "unequal_counts": (lambda x: lax.scatter(x, INDICES, x, ROW_SCATTER), "[Bb]ounds"),
    },
    "slice": {
        "past_the_end": (lambda x: lax.slice(x, (0, 0), (4, 7)), "limit_indices"),
        "negative_stride": (lambda x: lax.slice(x, (0, 0), (4, 6), (1, -1)), "strides"),
    },
    "dynamic_slice": {"window_too_large": (lambda x: lax.dynamic_slice(x, (0, 0), (5, 1)), "slice_sizes")},
    "dynamic_update_slice": {
        "update_too_large": (lambda x: lax.dynamic_update_slice(x, x.T, (0, 0)), "update shape")
    },
    "pad": {
        "negative_interior": (lambda x: lax.pad(x, x[0, 0], [(0, 0, -1), (0, 0, 0)]), "interior"),
        "negative_length": (lambda x: lax.pad(x, x[0, 0], [(-3, -2, 0), (0, 0, 0)]), "negative|at least 0"),
    },
    "reshape": {"unequal_size": (lambda x: lax.reshape(x, (5, 5)), "size|number of")},
    "transpose": {"repeated_axis": (lambda x: lax.transpose(x, (0, 0)), "permutation")},
    "squeeze": {"long_axis": (lambda x: lax.squeeze(x, (0,)), "squeeze")},
    "broadcast_in_dim": {
        "unequal_length": (lambda x: lax.broadcast_in_dim(x, (4, 7), (0, 1)), "broadcast_in_dim")
    },
    "concatenate": {"unequal_shapes": (lambda x: lax.concatenate([x, x.T], 0), "concatenate")},
    "split": {"unequal_total": (lambda x: lax.split(x, (1, 2)), "[Ss]um of sizes")},
    "cond": {
        "unequal_branches": (lambda x: lax.cond(x[0, 0] > 0, lambda: x, lambda: x.T), "equal|identical")
    },
    "while_loop": {
        "changing_state": (lambda x: lax.while_loop(lambda x: x[0, 0] > 9, lambda x: x.T, x), "carry")
    },
    "scan": {"unequal_lengths": (lambda x: lax.scan(lambda c, _: (c, c), x, (x, x.T)), "leading axis")},
}


@harnesses(
    list(CALLS),
    *(standard(primitive=[primitive], flaw=list(flaws)) for primitive, flaws in CALLS.items()),
    aspect="invalid",
)
def invalid(primitive: str, dtype: str, flaw: str) -> Harness:
    """JAX documents no type for these errors, and some come from MLIR, so only the words are required."""
    fn, words = CALLS[primitive][flaw]
    return Harness(fn, families((4, 6), dtype, [inputs.normal]), raises=Raises(Exception, words))
