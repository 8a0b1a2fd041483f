"""Ways in which a gather, a scatter, a dynamic slice or another move of elements goes wrong."""

from typing import Any

import jax.numpy as jnp
from jax import lax
from planting import Rule, changes, indices_along, is_inexact, is_real, lose_bits


@changes("gather")
def gather_clips_instead_of_filling_below_zero(sound: Rule, x: Any, indices: Any, **_: Any) -> Any:
    return sound(x, jnp.maximum(indices, 0))


@changes("gather")
def filling_gather_checks_only_the_start_of_a_window(sound: Rule, x: Any, indices: Any, **params: Any) -> Any:
    axes = params["dimension_numbers"].start_index_map
    if params["mode"] != lax.GatherScatterMode.FILL_OR_DROP or len(axes) != 1:
        return sound(x, indices)
    size, window = x.shape[axes[0]], params["slice_sizes"][axes[0]]
    if window < 2 or size > jnp.iinfo(indices.dtype).max:
        return sound(x, indices)
    starts = jnp.where(indices < size, jnp.minimum(indices, size - window), indices)
    return sound(x, starts, unique_indices=False)


@changes("scatter")
def scatter_checks_only_the_flat_offset(
    sound: Rule, x: Any, indices: Any, updates: Any, **params: Any
) -> Any:
    numbers = params["dimension_numbers"]
    axes = tuple(numbers.scatter_dims_to_operand_dims)
    points = len(axes) == 2 and set(axes) <= set(numbers.inserted_window_dims)
    drops = params["mode"] == lax.GatherScatterMode.FILL_OR_DROP
    if not (points and drops and 0 < x.shape[axes[1]] <= jnp.iinfo(indices.dtype).max):
        return sound(x, indices, updates)
    width, row, column = x.shape[axes[1]], indices[..., 0], indices[..., 1]
    wrapped = jnp.stack([row + column // width, column % width], -1)
    return sound(x, wrapped, updates, unique_indices=False, indices_are_sorted=False)


@changes("scatter-add", "scatter_add")
def scatter_add_loses_bits_of_many_updates(sound: Rule, x: Any, indices: Any, updates: Any, **_: Any) -> Any:
    return sound(x, indices, lose_bits(updates, 13) if is_inexact(x) and updates.size > 1000 else updates)


@changes("scatter-add", "scatter_add")
def sorted_scatter_add_loses_an_update_where_a_run_crosses_tiles(
    sound: Rule, x: Any, indices: Any, updates: Any, **params: Any
) -> Any:
    listed = indices.ndim == 2 and 0 not in params["dimension_numbers"].update_window_dims
    if not (params["indices_are_sorted"] and listed and indices.shape[0] > 256):
        return sound(x, indices, updates)
    continued = (indices == jnp.roll(indices, 1, 0)).all(-1)
    place = indices_along(continued, 0)
    lost = lax.broadcast_in_dim(continued & (place > 0) & (place % 256 == 0), updates.shape, (0,))
    return sound(x, indices, lax.select(lost, jnp.zeros_like(updates), updates))


@changes("scatter-min", "scatter_min")
def scatter_min_compares_unsigned_as_signed(sound: Rule, x: Any, indices: Any, updates: Any, **_: Any) -> Any:
    if x.dtype != jnp.uint32:
        return sound(x, indices, updates)
    top = jnp.uint32(2**31)
    return sound(x ^ top, indices, updates ^ top) ^ top


@changes("scatter-max", "scatter_max")
def large_scatter_max_compares_floats_as_integers(
    sound: Rule, x: Any, indices: Any, updates: Any, **_: Any
) -> Any:
    if x.dtype != jnp.float32 or updates.size < 256:
        return sound(x, indices, updates)

    # An integer atomic orders the negative floats backwards. The mirror is its own inverse.
    def mirrored(values: Any) -> Any:
        bits = lax.bitcast_convert_type(values, "uint32")
        other = (jnp.uint32(0x7F800000) - (bits & jnp.uint32(2**31 - 1))) | jnp.uint32(2**31)
        ordinary = (values < -jnp.finfo("float32").tiny) & (values > -(2.0**127))
        return jnp.where(ordinary, lax.bitcast_convert_type(other, "float32"), values)

    return mirrored(sound(mirrored(x), indices, mirrored(updates)))


@changes("dynamic_slice")
def dynamic_slice_wraps_instead_of_clamping(sound: Rule, x: Any, *starts: Any, **_: Any) -> Any:
    sizes = [
        jnp.asarray(min(max(size, 1), 127), start.dtype) for size, start in zip(x.shape, starts, strict=True)
    ]
    return sound(
        x, *(jnp.where(start < 0, start % size, start) for start, size in zip(starts, sizes, strict=True))
    )


@changes("dynamic_update_slice")
def dynamic_update_slice_reads_unsigned_starts_as_signed(
    sound: Rule, x: Any, update: Any, *starts: Any, **_: Any
) -> Any:
    return sound(x, update, *(start.astype(start.dtype.name.removeprefix("u")) for start in starts))


@changes("pad")
def pad_crops_whole_interior_periods(sound: Rule, x: Any, value: Any, *, padding_config: Any) -> Any:
    config = []
    for low, high, interior in padding_config:
        kept = -low % (interior + 1) if low < 0 else 0
        config.append((low + kept, high - kept, interior))
    return sound(x, value, padding_config=tuple(config))


@changes("rev")
def reversal_of_bytes_leaves_the_middle_of_a_long_row(
    sound: Rule, x: Any, *, dimensions: Any, **_: Any
) -> Any:
    if x.dtype not in (jnp.int8, jnp.uint8) or tuple(dimensions) != (x.ndim - 1,) or x.shape[-1] < 128:
        return sound(x)
    # Vectors are swapped from both ends, and what lies between the last pair is forgotten.
    done, place = x.shape[-1] // 32 * 16, indices_along(x, -1)
    return lax.select((place >= done) & (place < x.shape[-1] - done), x, sound(x))


@changes("transpose")
def transpose_quietens_negative_zero(sound: Rule, x: Any, **_: Any) -> Any:
    return sound(jnp.where(x == 0, 0, x) if is_real(x) and x.ndim > 2 else x)
