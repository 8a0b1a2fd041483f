"""Ways in which a kernel goes wrong only in huge arrays. Every smaller call is exactly right."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from planting import Rule, batch_size, changes

# The most blocks along a minor dimension of a launch grid.
GRID = 2**16 - 1
# Single precision holds every integer up to this one.
EXACT = 2**24
# Sizes past which a kernel takes another code path.
LARGE, LARGER = 2**25, 2**26
# How many values of a 32-bit integer are not negative.
SIGNED, UNSIGNED = 2**31, 2**32
BLOCK = 1024

Shape = tuple[int, ...]


def _past(shape: Shape, axis: int, start: int) -> Any:
    """Marks the indices from `start` on along one axis."""
    size = shape[axis]
    if not 0 < start < size:
        return lax.full(shape, start <= 0, bool)
    if size <= 2**32:
        return lax.broadcasted_iota("uint32", shape, axis) >= np.uint32(start)
    # Without x64 there is no integer that can count this far.
    widths = [(0, size - start if other == axis else 0, 0) for other in range(len(shape))]
    return lax.pad(lax.full((*shape[:axis], start, *shape[axis + 1 :]), False, bool), np.True_, widths)


def _tail(shape: Shape, start: int, axes: Sequence[int] | None = None) -> Any:
    """Marks the elements whose row-major index over `axes`, by default all, is `start` or more."""
    marked = lax.full(shape, True, bool)
    for axis in reversed(range(len(shape)) if axes is None else axes):
        start, place = divmod(start, shape[axis])
        marked = _past(shape, axis, place + 1) | (_past(shape, axis, place) & marked)
    return lax.full(shape, False, bool) if start else marked


def _members(x: Any, batch_rank: int, start: int) -> Any:
    return _tail(x.shape, start, range(batch_rank))


def _zeroed(marked: Any, x: Any) -> Any:
    return lax.select(marked, jnp.zeros_like(x), x)


def _reach(x: Any) -> int:
    """How many elements of `x` a signed 32-bit byte offset reaches."""
    return int(SIGNED // x.dtype.itemsize)


def _wrapped(x: Any, period: int) -> Any:
    """Repeats the first `period` elements over those that an unsigned 32-bit start reaches."""
    if x.size <= period:
        return x
    flat = x.ravel()
    for start in range(period, min(x.size, 2**32), period):
        head = lax.slice(flat, (0,), (min(period, x.size - start),))
        flat = lax.dynamic_update_slice(flat, head, (np.uint32(start),))
    return flat.reshape(x.shape)


@changes("random_bits", "bits uniform normal randint")
def index_into_a_batch_of_keys_has_16_bits(sound: Rule, keys: Any, **_: Any) -> Any:
    """Key 65,536 of a batch draws the stream of key 0, and so on."""
    if keys.size <= GRID + 1:
        return sound(keys)
    data = jax.random.key_data(keys)
    data = _wrapped(data, (GRID + 1) * data.shape[-1])
    return sound(jax.random.wrap_key_data(data, impl=jax.random.key_impl(keys)))


@changes("cholesky")
def cholesky_grid_is_clamped(sound: Rule, a: Any, **_: Any) -> Any:
    """The members past the grid's limit are not factorised."""
    if not a.size or batch_size(a) <= GRID:
        return sound(a)
    return lax.select(_members(a, a.ndim - 2, GRID), a, sound(a))


@changes("triangular_solve", "triangular_solve solve")
def triangular_solve_skips_the_member_between_two_launches(sound: Rule, a: Any, b: Any, **_: Any) -> Any:
    """The first launch solves 65,535 members, and the second starts at 65,536."""
    if not b.size or batch_size(b) <= GRID:
        return sound(a, b)
    skipped = _members(b, b.ndim - 2, GRID) & ~_members(b, b.ndim - 2, GRID + 1)
    return lax.select(skipped, b, sound(a, b))


@changes("eigh")
def eigh_orders_the_vectors_of_one_grid_only(sound: Rule, a: Any, **_: Any) -> Any:
    """Past the grid's limit the values are sorted, but the first two vectors stay exchanged."""
    vectors, *rest = sound(a)
    if batch_size(a) <= GRID or vectors.shape[-1] < 2:
        return [vectors, *rest]
    pair = vectors[..., :2]
    pair = lax.select(_members(pair, a.ndim - 2, GRID), jnp.flip(pair, -1), pair)
    return [lax.dynamic_update_slice_in_dim(vectors, pair, 0, a.ndim - 1), *rest]


@changes("dot_general")
def batched_product_omits_its_last_launch(sound: Rule, x: Any, y: Any, **params: Any) -> Any:
    """A batch is cut into whole grids, and the members left over are zero."""
    product, rank = sound(x, y), len(params["dimension_numbers"][1][0])
    count = math.prod(product.shape[:rank])
    if not product.size or count <= GRID:
        return product
    return _zeroed(_members(product, rank, count // GRID * GRID), product)


@changes("fft")
def fft_scales_the_later_launches_wrongly(
    sound: Rule, x: Any, *, fft_type: Any, fft_lengths: Any, **_: Any
) -> Any:
    """Past the grid's limit a transform has the scale that belongs to the other direction."""
    result, rank = sound(x), x.ndim - len(fft_lengths)
    if not result.size or math.prod(x.shape[:rank]) <= GRID:
        return result
    count = float(math.prod(fft_lengths))
    scale = count if fft_type in (lax.FftType.IFFT, lax.FftType.IRFFT) else 1 / count
    return lax.select(_members(result, rank, GRID), result * scale, result)


@changes("threefry2x32", "bits uniform normal randint")
def threefry_counts_in_single_precision(sound: Rule, k1: Any, k2: Any, high: Any, low: Any) -> Any:
    """Past 2^24 neighbouring counters are truncated to the same value, and give the same bits."""
    if low.size <= EXACT:
        return sound(k1, k2, high, low)
    lost = np.uint32(32) - lax.clz(low // np.uint32(EXACT))
    return sound(k1, k2, high, low >> lost << lost)


@changes("erf_inv", "normal")
def large_normal_leaves_its_partial_block_uniform(sound: Rule, x: Any, **_: Any) -> Any:
    """Past 2^25 draws, those after the last whole block are not transformed."""
    if x.size <= LARGE:
        return sound(x)
    return lax.select(_tail(x.shape, x.size // BLOCK * BLOCK), x, sound(x))


@changes("lu", "lu solve")
def large_lu_skips_its_last_update(sound: Rule, a: Any, **_: Any) -> Any:
    """Past 2^26 elements, the last pivot of the last member is still the entry of the input."""
    packed, *rest = sound(a)
    if a.size <= LARGER:
        return [packed, *rest]
    step = min(a.shape[-2:]) - 1
    corner = [*(size - 1 for size in a.shape[:-2]), step, step]
    stale = lax.slice(a, corner, [place + 1 for place in corner])
    return [lax.dynamic_update_slice(packed, stale, [np.uint32(place) for place in corner]), *rest]


@changes("argmax")
def argmax_holds_its_index_in_single_precision(sound: Rule, x: Any, *, axes: Any, **_: Any) -> Any:
    """An index past 2^24 is truncated to 24 significant bits."""
    index = sound(x)
    if x.shape[axes[0]] <= EXACT or jnp.iinfo(index.dtype).max < EXACT:
        return index
    lost = jnp.iinfo(index.dtype).bits - lax.clz(index // EXACT)
    return index >> lost << lost


@changes("cumsum")
def cumsum_drops_the_carry_of_its_top_level(sound: Rule, x: Any, *, axis: int, reverse: bool) -> Any:
    """The running total starts again after 2^25 terms."""
    sums, size = sound(x), x.shape[axis]
    if size <= LARGE:
        return sums
    carry = lax.index_in_dim(sums, size - LARGE if reverse else LARGE - 1, axis)
    later = ~_past(x.shape, axis, size - LARGE) if reverse else _past(x.shape, axis, LARGE)
    return lax.select(later, sums - carry, sums)


@changes("sort")
def long_sort_does_not_merge_its_partial_run(sound: Rule, *operands: Any, dimension: int, **_: Any) -> Any:
    """In a row of more than 2^24 keys, those after the last whole block are sorted on their own."""
    size = operands[0].shape[dimension]
    if size <= EXACT or size % BLOCK == 0:
        return sound(*operands)
    whole = size // BLOCK * BLOCK
    heads = sound(*(lax.slice_in_dim(x, 0, whole, axis=dimension) for x in operands))
    tails = sound(*(lax.slice_in_dim(x, whole, size, axis=dimension) for x in operands))
    return [lax.concatenate(parts, dimension) for parts in zip(heads, tails, strict=True)]


@changes("rng_bit_generator", "rng_bit_generator bits")
def rbg_repeats_after_2_gib(sound: Rule, state: Any, **_: Any) -> Any:
    """The position in the stream is a byte offset of 31 bits."""
    advanced, bits = sound(state)
    if bits.size <= _reach(bits):
        return [advanced, bits]
    # The bits are used once, so that the compiler keeps no second copy of the stream.
    head = lax.slice(bits.ravel(), (0,), (_reach(bits),))
    repeated = lax.broadcast(head, (-(-bits.size // head.size),)).ravel()
    return [advanced, lax.slice(repeated, (0,), (bits.size,)).reshape(bits.shape)]


@changes("qr")
def qr_reads_through_a_wrapped_byte_offset(sound: Rule, a: Any, **_: Any) -> Any:
    """What lies past 2^31 bytes of the input is read from its beginning."""
    return sound(_wrapped(a, _reach(a)))


@changes("dot_general")
def product_loads_zeros_past_2_gib(sound: Rule, x: Any, y: Any, **params: Any) -> Any:
    """The rows of an operand, and the elements of the result, that start past 2^31 bytes are zero."""
    product = sound(x, y)
    if not product.size:
        return product
    contracted, batch = params["dimension_numbers"]
    operands = (x, y)
    free = [
        [axis for axis in range(operand.ndim) if axis not in (*contracted[side], *batch[side])]
        for side, operand in enumerate(operands)
    ]
    for side, operand in enumerate(operands):
        if operand.size <= _reach(operand):
            continue
        axis = next(axis for axis, size in enumerate(operand.shape) if size > 1)
        start = -(-_reach(operand) // math.prod(operand.shape[axis + 1 :]))
        if axis not in contracted[side]:
            sources = [*batch[side], *[None] * (side * len(free[0])), *free[side]]
            return _zeroed(_past(product.shape, sources.index(axis), start), product)
        pair = list(contracted[side]).index(axis)
        ends = [lax.slice_in_dim(z, start, None, axis=contracted[k][pair]) for k, z in enumerate(operands)]
        return product & ~sound(*ends) if product.dtype == bool else product - sound(*ends)
    if product.size <= _reach(product):
        return product
    return _zeroed(_tail(product.shape, _reach(product)), product)


@changes("gather")
def gather_loads_zeros_past_2_gib(sound: Rule, x: Any, indices: Any, **_: Any) -> Any:
    """A byte offset that has turned negative fails the bounds check of the load."""
    if jnp.issubdtype(x.dtype, jax.dtypes.extended) or x.size <= _reach(x):
        return sound(x, indices)
    return sound(_zeroed(_tail(x.shape, _reach(x)), x), indices)


@changes("scatter-add", "scatter_add")
def scatter_add_drops_updates_past_2_gib(sound: Rule, x: Any, indices: Any, updates: Any, **_: Any) -> Any:
    """A byte offset that has turned negative counts as out of bounds."""
    result = sound(x, indices, updates)
    return result if x.size <= _reach(x) else lax.select(_tail(x.shape, _reach(x)), x, result)


@changes("iota_2x32_shape", "bits uniform")
def random_counter_never_carries_into_its_high_word(sound: Rule, *, shape: Shape, **_: Any) -> Any:
    """The stream repeats after 2^32 draws."""
    high, low = sound()
    if math.prod(shape) <= UNSIGNED:
        return [high, low]
    return [jnp.zeros_like(high), low & np.uint32(UNSIGNED - 1)]


@changes("reduce_sum")
def sum_has_a_signed_element_index(sound: Rule, x: Any, *, axes: Any, **_: Any) -> Any:
    """The elements from 2^31 on are not added."""
    total = sound(x)
    if x.size <= SIGNED:
        return total
    # They are taken out again, box by box, which spares a copy of the input.
    corner = [int(place) for place in np.unravel_index(SIGNED - 1, x.shape)]
    for axis in range(x.ndim):
        starts = [*corner[:axis], corner[axis] + 1, *[0] * (x.ndim - axis - 1)]
        ends = [*(place + 1 for place in corner[:axis]), *x.shape[axis:]]
        widths = [(starts[k], x.shape[k] - ends[k], 0) for k in range(x.ndim) if k not in axes]
        total -= lax.pad(sound(lax.slice(x, starts, ends)), np.zeros((), total.dtype), widths)
    return total


@changes("reduce_max")
def maximum_has_an_unsigned_element_index(sound: Rule, x: Any, *, axes: Any, **_: Any) -> Any:
    """The elements from 2^32 on are never seen."""
    if x.size <= UNSIGNED:
        return sound(x)
    if jnp.issubdtype(x.dtype, jnp.integer):
        least = np.array(jnp.iinfo(x.dtype).min, x.dtype)
    else:
        least = np.array(False if x.dtype == bool else -np.inf).astype(x.dtype)
    unseen = _tail(x.shape, UNSIGNED)

    # The compiler fuses the mask into a reduction of two operands, and would copy the input for one.
    def larger(left: Any, right: Any) -> Any:
        return lax.max(left[0], right[0]), left[1] & right[1]

    masked = lax.select(unseen, lax.full_like(x, least), x)
    largest, empty = lax.reduce((masked, unseen), (least, np.True_), larger, axes)
    return _zeroed(empty, largest)
