"""The structured primitives' host references agree with SciPy, or with loops over single elements."""

import itertools
import math
from functools import cmp_to_key

import numpy as np
import pytest
import scipy.linalg
import scipy.ndimage
import scipy.signal
from jax import lax

from jax_conformance import oracle_for
from jax_conformance.harness.semantics.rules import sorting
from jax_conformance.harness.semantics.rules.convolution import convolve
from jax_conformance.harness.semantics.rules.windows import Window
from jax_conformance.suites.lax import dot_general, fft, gather_scatter
from jax_conformance.suites.lax._families import special
from jax_conformance.suites.lax._indexing import PATTERNS, far_outside, index_draws, outside
from jax_conformance.suites.lax._judging import with_precision
from jax_conformance.suites.lax._windows import window_geometry, window_params
from jax_conformance.suites.lax.shapes import PADS, from_the_start


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def right(primitive, *operands, **params):
    return oracle_for(primitive, *(x.dtype.name for x in operands), **params).reference(*operands)


def whole(rng, *shape):
    return rng.integers(-9, 10, shape).astype(float)


@pytest.mark.parametrize(("low", "high", "interior"), PADS)
def test_pad_is_spreading_then_adding_then_cutting(low, high, interior):
    cells = [cell for value in range(1, 9) for cell in [value] + [0] * interior][: 8 + 7 * interior]
    cells = [0] * low + cells + [0] * high
    cells = cells[max(-low, 0) : len(cells) - max(-high, 0)]
    assert (
        right("pad", np.arange(1, 9), np.array(0), padding_config=[(low, high, interior)]).tolist() == cells
    )


@pytest.mark.parametrize(
    ("padding", "pads"),
    [("VALID", ((0, 0), (0, 0))), ("SAME", ((1, 1), (0, 1))), ("SAME_LOWER", ((1, 1), (1, 0)))],
)
def test_named_padding(padding, pads):
    assert window_geometry((9, 10), (3, 2), (2, 3), padding).padding == pads


def cell_seen(window, lengths, position, offset):
    """The element under one cell of the window, or None over padding and holes."""
    place = []
    for axis, length in enumerate(lengths):
        spread = position[axis] * window.strides[axis] + offset[axis] * window.dilation[axis]
        index, hole = divmod(spread - window.padding[axis][0], window.base_dilation[axis])
        if hole or not 0 <= index < length:
            return None
        place.append(index)
    return tuple(place)


WINDOWS = [
    Window.of((3, 2), (2, 3), ((2, 0), (1, 3)), None, None),
    Window.of((3, 2), (2, 1), ((-1, 2), (1, -2)), (3, 2), (2, 3)),
]


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize(("feature_groups", "batch_groups"), [(1, 1), (2, 1), (1, 2)])
def test_convolution_against_loops(rng, window, feature_groups, batch_groups):
    lhs, rhs = whole(rng, 4, 4, 5, 6), whole(rng, 6, 4 // feature_groups, 3, 2)
    result = convolve(window, lhs, rhs, feature_groups, batch_groups)
    assert result.shape[:2] == (4 // batch_groups, 6)
    for n, o, *position in np.ndindex(result.shape):
        member, first = n + 2 * (o // 3) * (batch_groups - 1), 2 * (o // 3) * (feature_groups - 1)
        cells = [(offset, cell_seen(window, (5, 6), position, offset)) for offset in np.ndindex(3, 2)]
        terms = [
            lhs[member, first + i, *at] * rhs[o, i, *k] for k, at in cells if at for i in range(rhs.shape[1])
        ]
        assert result[n, o, *position] == sum(terms)


@pytest.mark.parametrize(("mode", "padding"), [("valid", "VALID"), ("full", ((1, 1), (2, 2), (1, 1)))])
def test_convolution_against_scipy(rng, mode, padding):
    image, kernel = whole(rng, 5, 6, 7), whole(rng, 2, 3, 2)
    result = convolve(
        window_geometry(image.shape, kernel.shape, None, padding), image[None, None], kernel[None, None]
    )
    np.testing.assert_array_equal(result[0, 0], scipy.signal.correlate(image, kernel, mode, "direct"))


def test_pooling_against_scipy(rng):
    x = whole(rng, 9, 10)
    pooled = right("reduce_window_max", x, **window_params(window_geometry(x.shape, (3, 5), None, "SAME")))
    np.testing.assert_array_equal(
        pooled, scipy.ndimage.maximum_filter(x, (3, 5), mode="constant", cval=-np.inf)
    )


@pytest.mark.parametrize("window", WINDOWS)
def test_pooling_and_its_transpose_against_loops(rng, window):
    x = rng.integers(0, 3, (5, 6)).astype(float)
    sums = right("reduce_window_sum", x, **window_params(window))
    source, scattered = whole(rng, *sums.shape), np.zeros_like(x)
    for position in np.ndindex(sums.shape):
        cells = [at for k in np.ndindex(3, 2) if (at := cell_seen(window, x.shape, position, k))]
        assert sums[position] == sum(x[at] for at in cells)
        if cells:
            scattered[min(cells, key=x.__getitem__)] += source[position]
    result = right("select_and_scatter_add", source, x, select_prim=lax.le_p, **window_params(window))
    np.testing.assert_array_equal(result, scattered)


def elements_named(at, indices):
    """For each element of a gather's result: its place, its place in the operand, and if it was clamped."""
    kept = [axis for axis in range(len(at.operand)) if axis not in at.collapsed + at.operand_batch]
    for place in np.ndindex(at.result):
        which = tuple(i for axis, i in enumerate(place) if axis not in at.offset_axes)
        source, clamped = [0] * len(at.operand), False
        for axis, start in zip(at.indexed, indices[which].tolist(), strict=True):
            source[axis] = min(max(start, 0), at.operand[axis] - at.window[axis])
            clamped |= source[axis] != start
        for axis, index_axis in zip(at.operand_batch, at.index_batch, strict=True):
            source[axis] = which[index_axis]
        for axis, offset_axis in zip(kept, at.offset_axes, strict=True):
            source[axis] += place[offset_axis]
        yield place, tuple(source), clamped


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize(("draw", "index"), [(outside, "int32"), (far_outside, "uint64")])
def test_gather_and_scatter_against_loops(rng, pattern, draw, index):
    at = PATTERNS[pattern](11, 7)
    x, indices, updates = whole(rng, *at.operand), draw(rng, at, index), whole(rng, *at.result)
    clipped, filled = (
        right(
            "gather",
            x,
            indices,
            slice_sizes=at.window,
            fill_value=77,
            **gather_scatter.gather_options(at, mode, ""),
        )
        for mode in ("clip", "fill")
    )
    added = {"clip": x.copy(), "fill": x.copy()}
    for place, source, clamped in elements_named(at, indices):
        assert (clipped[place], filled[place]) == (x[source], 77 if clamped else x[source])
        added["clip"][source] += updates[place]
        added["fill"][source] += 0 if clamped else updates[place]
    for mode, expected in added.items():
        result = right("scatter-add", x, indices, updates, **gather_scatter.scatter_options(at, mode, ""))
        np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("index", ["int8", "uint16", "uint64"])
def test_indices_keep_their_promises(rng, index):
    at = PATTERNS["rows"](300, 33)
    for draw in index_draws("promise_in_bounds", "").values():
        assert at.addresses(draw(rng, at, index))[1].all()
    assert not at.addresses(index_draws("fill", "")["far_outside"](rng, at, index))[1].all()
    for draw in index_draws("fill", "sorted").values():
        starts = draw(rng, at, index).ravel().tolist()
        assert starts == sorted(starts)
    (draw,) = index_draws("fill", "sorted_unique").values()
    assert (np.diff(draw(rng, at, "int32").ravel()) > 0).all()


def test_default_fill_values():
    fills = [gather_scatter.default_fill(dtype) for dtype in ("bool", "int8", "uint8")]
    assert fills == [True, -128, 255]
    assert np.isnan(gather_scatter.default_fill("bfloat16"))


def test_dynamic_windows_wrap_once_and_then_clamp():
    def window(start):
        (first,) = from_the_start(np.array([start], np.int16), (300,))
        return right("dynamic_slice", np.arange(300), np.array(first), slice_sizes=(3,)).tolist()

    assert [window(start)[0] for start in (5, -1, -128, -301)] == [5, 297, 172, 0]
    assert window(299) == [297, 298, 299]


@pytest.mark.parametrize("form", ["mk_kn", "k_k", "_mn", "kbm_knb", "mjk_kjn", "bamk_abkn", "mkp_nqk"])
def test_contraction_against_loops_over_its_dimension_numbers(rng, form):
    sizes = {**dot_general.MINOR_SIZES, "b": 3, "m": 2, "k": 3, "n": 4}
    lhs, rhs = (whole(rng, *(sizes[axis] for axis in side)) for side in form.split("_"))
    contracted, batch = dot_general.dimension_numbers(form)
    result = right(
        "dot_general", lhs, rhs, dimension_numbers=(contracted, batch), **with_precision("highest")
    )
    expected = np.zeros_like(result)
    for pair in itertools.product(np.ndindex(lhs.shape), np.ndindex(rhs.shape)):
        shared = [[pair[side][axis] for axis in batch[side] + contracted[side]] for side in (0, 1)]
        free = [
            i
            for side in (0, 1)
            for axis, i in enumerate(pair[side])
            if axis not in batch[side] + contracted[side]
        ]
        if shared[0] == shared[1]:
            expected[(*shared[0][: len(batch[0])], *free)] += lhs[pair[0]] * rhs[pair[1]]
    np.testing.assert_array_equal(result, expected)


def test_ragged_products_against_masks(rng):
    lhs, rhs, sizes = whole(rng, 6, 6), whole(rng, 4, 6, 3), np.array([2, 0, 3, 1])
    member = np.repeat(np.eye(4), sizes, axis=0)
    by_rows, by_terms = (
        np.einsum("mg,mk,gkn->mn", member, lhs, rhs),
        np.einsum("kg,mk,kn->gmn", member, lhs, rhs[0]),
    )
    for expected, matrices, summed, ragged, group in [
        (by_rows, rhs, 1, 0, [0]),
        (by_terms, rhs[0], 0, 1, []),
    ]:
        numbers = lax.RaggedDotDimensionNumbers((([1], [summed]), ([], [])), [ragged], group)
        params = {"ragged_dot_dimension_numbers": numbers, **with_precision("highest")}
        np.testing.assert_array_equal(right("ragged_dot_general", lhs, matrices, sizes, **params), expected)


def compare(a, b):
    """Zeros are equal, and so are NaNs, which follow everything else."""
    return math.isnan(a) - math.isnan(b) or int(a > b) - int(a < b)


def test_orders_against_pythons_stable_sort(rng):
    z, x = special(rng, (200,), "complex128"), special(rng, (200,), "float64")

    def by_keys(i, j):
        return compare(z[i].real, z[j].real) or compare(z[i].imag, z[j].imag) or compare(x[i], x[j])

    assert sorting.sort_order([z, x], 0).tolist() == sorted(range(200), key=cmp_to_key(by_keys))
    for values in (x, np.array([-128, 127, 0, -128, 127] * 40, np.int8)):
        falling = sorted(range(200), key=cmp_to_key(lambda i, j, v=values: compare(v[j], v[i])))
        assert sorting.top_order(values, 150, 0).tolist() == falling[:150]


def test_a_reversed_scan_sums_suffixes(rng):
    x = whole(rng, 5, 3)
    np.testing.assert_array_equal(right("cumsum", x, axis=0, reverse=True), np.triu(np.ones((5, 5))) @ x)


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [("fft", "complex128"), ("ifft", "complex128"), ("rfft", "float64"), ("irfft", "complex128")],
)
def test_transforms_against_the_dft_matrix(rng, kind, dtype):
    reference = fft.fft.build(kind, dtype, (5, 6), "jit").reference
    x = whole(rng, 2, 5, 6)
    spectrum = scipy.linalg.dft(5) @ x @ scipy.linalg.dft(6)
    half = spectrum[..., :4]
    given, expected = {
        "fft": (x + 0j, spectrum),
        "ifft": (spectrum, x),
        "rfft": (x, half),
        "irfft": (half, x),
    }[kind]
    np.testing.assert_allclose(reference(given), expected, atol=1e-12)
