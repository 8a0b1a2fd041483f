"""The structured cases pass what is legal and reject what is slightly wrong. NumPy plays the backend."""

import numpy as np
import pytest
import scipy.fft
import scipy.signal

from jax_conformance import dtypes
from jax_conformance.harness.judging.oracle import judge
from jax_conformance.harness.semantics.rules.indexing import Writes
from jax_conformance.suites.lax import (
    convolution,
    cumulative,
    dot_general,
    fft,
    gather_scatter,
    pooling,
    reductions,
    rng_uniform,
    sorting,
)
from jax_conformance.suites.lax._indexing import PATTERNS
from jax_conformance.suites.lax._windows import window_geometry


def failures(declaration, backend, dtype="float32", **axes):
    """The inputs and the checks on which `backend`, a NumPy function, fails."""
    if "variant" in declaration.build.__code__.co_varnames:
        axes["variant"] = "jit"
    harness, found = declaration.build(dtype=dtype, **axes), set()
    with np.errstate(all="ignore"):
        for name, build in harness.inputs.items():
            args = build(np.random.default_rng(1))
            wrong = [m.check for m in judge(harness, dtype, args, backend(*args)) if not m.ok]
            found |= {name, *wrong} if wrong else set()
    return found


def cut(x, bits):
    """A float32 array with its last bits zeroed."""
    return (np.array(x, np.float32).view(np.uint32) >> bits << bits).view(np.float32)


def sum_failures(backend, n=5003, dtype="float32"):
    return failures(
        reductions.named_reduction, backend, dtype, primitive="reduce_sum", shape=(30, n), axes=(1,)
    )


@pytest.mark.parametrize("dtype", dtypes.INEXACT)
@pytest.mark.parametrize("n", [13, 1025])
def test_any_order_and_any_wider_accumulator_passes(dtype, n):
    assert not sum_failures(lambda x: np.add.accumulate(x, 1)[:, -1], n, dtype)
    assert not sum_failures(lambda x: np.add.accumulate(np.sort(x), 1)[:, -1], n, dtype)
    assert not sum_failures(lambda x: dtypes.cast(dtypes.widen(x).sum(1), dtype), n, dtype)


def test_a_long_sum_is_still_judged_sharply():
    assert "whole_positive" in sum_failures(lambda x: cut(x.sum(1), 1))
    assert "sparse" in sum_failures(lambda x: cut(x, 3).sum(1))
    assert "whole" in sum_failures(lambda x: x[:, :-1].sum(1))
    assert "sparse_small" in sum_failures(lambda x: np.where(np.abs(x) < 1e-10, 0, x).sum(1))
    assert "nan_last" in sum_failures(lambda x: np.nansum(x, 1))


def fast_product(a, b, bits=14):
    """As a tensor core adds: 32 products and the sum so far, each cut off at the largest one's last bit."""

    def truncated(x, largest):
        unit = np.ldexp(1.0, np.frexp(largest)[1] - bits)
        return np.trunc(x / unit) * unit

    a, b, total = a.astype(float), b.astype(float), np.zeros((len(a), 1, b.shape[1]))
    for k in range(0, len(b), 32):
        terms = np.concatenate([total, a[:, k : k + 32, None] * b[k : k + 32]], 1)
        total = truncated(terms, np.abs(terms).max(1, keepdims=True)).sum(1, keepdims=True)
        total = truncated(total, total)
    return total[:, 0].astype(np.float32)


@pytest.mark.parametrize("dtype", dot_general.FLOAT8)
@pytest.mark.parametrize("k", [16, 256, 4096])
def test_float8_may_use_the_fast_accumulator_at_the_default_precision(dtype, k):
    def fails(backend, precision="default"):
        axes = {"size": (16, k, 16), "precision": precision, "preferred": "float32"}
        return failures(dot_general.dot_general, backend, dtype, **axes)

    assert not fails(fast_product)
    assert fails(fast_product, "high") and fails(fast_product, "highest")
    assert fails(lambda a, b: fast_product(a, b, bits=10))
    assert "whole" in fails(lambda a, b: fast_product(a, b) * np.float32(1.02))
    assert "whole" in fails(lambda a, b: fast_product(a[:, 1:], b[1:]))


def test_each_precision_gets_the_operand_bits_that_it_promises():
    def passes(precision, dropped):
        def backend(a, b):
            return cut(a, dropped) @ cut(b, dropped)

        return not failures(dot_general.dot_general, backend, size=(33, 257, 17), precision=precision)

    assert passes("default", 16) and not passes("default", 17)
    assert passes("high", 13) and not passes("high", 15)
    assert passes("highest", 0) and not passes("highest", 3)


def test_a_preferred_type_must_be_the_accumulator():
    def wide(a, b):
        return a.astype(np.float32) @ b.astype(np.float32)

    axes = {"dtype": "bfloat16", "preferred": "float32", "size": (9, 200, 7)}
    assert not failures(dot_general.dot_general, wide, **axes)
    assert "whole" in failures(dot_general.dot_general, lambda a, b: cut(wide(a, b), 8), **axes)


def test_convolution_rejects_lost_operand_bits():
    declaration, strides = convolution.conv_general_dilated, (2, 3)
    reference = declaration.build("float32", "jit", strides=strides).reference
    assert not failures(declaration, reference, strides=strides)
    assert "sparse" in failures(declaration, lambda x, w: reference(cut(x, 4), w), strides=strides)


def test_a_dense_convolution_may_go_through_a_transform():
    def by_fft(x, w):
        flipped = w[None, ::-1, ::-1]
        return scipy.signal.fftconvolve(x[..., None], flipped, "valid", axes=(1, 2)).sum(3)

    axes = {"shape": (33, 19), "window": (3, 3), "features": (17, 9)}
    # It does carry a NaN to outputs that the window never takes it to.
    spreading = {"values", "with_infinities", "with_nan", "nan_last"}
    assert {"nan_last"} <= failures(convolution.conv_general_dilated, by_fft, **axes) <= spreading
    assert "sparse" in failures(convolution.conv_general_dilated, lambda x, w: by_fft(cut(x, 8), w), **axes)


def test_products_reject_lost_bits_and_lost_signs():
    axes = {"primitive": "cumprod", "shape": (9, 1025)}
    assert not failures(cumulative.cumulative, lambda x: np.cumprod(x, 1), **axes)
    assert "sparse" in failures(cumulative.cumulative, lambda x: cut(np.cumprod(x, 1), 3), **axes)
    assert "with_zeros" in failures(cumulative.cumulative, lambda x: np.cumprod(x, 1) + 0, **axes)


@pytest.mark.parametrize(
    ("backend", "caught_by"),
    [
        (lambda x: x[:, :-1].max(1), "ascending"),
        (lambda x: x.max(1, initial=0), "negative"),
        (lambda x: x.max(1, initial=np.finfo(np.float32).min), "all_lowest"),
        (lambda x: np.fmax.reduce(x, 1), "nan_once"),
    ],
)
def test_faults_of_max(backend, caught_by):
    axes = {"primitive": "reduce_max", "shape": (3, 5003), "axes": (1,)}
    assert caught_by in failures(reductions.named_reduction, backend, **axes)


def test_a_long_conjunction_depends_on_its_last_element():
    axes = {"primitive": "reduce_and", "dtype": "bool", "shape": (3, 5003), "axes": (1,)}
    assert "last_differs" in failures(reductions.named_reduction, lambda x: x[:, :-1].all(1), **axes)


def test_cumlogsumexp_needs_a_running_shift():
    def shifted_once(x):
        top = x.max(1, keepdims=True)
        return np.log(np.cumsum(np.exp(x - top), 1)) + top

    assert not failures(cumulative.cumlogsumexp, lambda x: np.logaddexp.accumulate(x, 1), shape=(3, 129))
    assert "spread" in failures(cumulative.cumlogsumexp, shifted_once, shape=(3, 129))


@pytest.mark.parametrize("n", [64, 360, 1031])
def test_fft_passes_single_precision_and_no_less(n):
    axes = {"kind": "rfft", "lengths": (n,)}
    assert not failures(fft.fft, scipy.fft.rfft, **axes)
    assert "normal" in failures(fft.fft, lambda x: scipy.fft.rfft(cut(x, 6)), **axes)
    assert "nan" in failures(fft.fft, lambda x: scipy.fft.rfft(np.nan_to_num(x)), **axes)


def last_tie_first(x):
    order = (x.shape[-1] - 1 - np.argsort(x[..., ::-1], stable=True)).astype(np.int32)
    return np.take_along_axis(x, order, -1), order


def test_only_a_stable_sort_must_keep_ties_in_order():
    assert "with_ties" in failures(sorting.sort, lambda x, _: last_tie_first(x), shape=(3, 37), payload=True)
    assert not failures(sorting.unstable_sort, last_tie_first, shape=(3, 37))


def test_an_unstable_sort_must_still_permute():
    def repeating(x):
        return np.sort(x), np.argsort(x, stable=True)[np.searchsorted(np.sort(x), np.sort(x))].astype(
            np.int32
        )

    def shifted(x):
        return np.sort(x), np.argsort(x).astype(np.int32) + 1

    assert "places-differ" in failures(sorting.unstable_sort, repeating, shape=(37,))
    assert {"places-in-range", "places-hold-values"} <= failures(sorting.unstable_sort, shifted, shape=(37,))


def test_approximate_top_k_may_miss_only_a_few():
    def taking(ranks):
        def backend(x):
            return tuple(each[:, ::-1][:, ranks] for each in last_tie_first(x))

        return failures(sorting.approx_top_k, backend, primitive="approx_max_k", shape=(64, 260))

    assert not taking([*range(9), 10])
    assert "missed" in taking([*range(8), 10, 11])
    assert "order" in taking([1, 0, *range(2, 10)])


def test_any_one_duplicate_may_win_a_scatter_but_not_their_sum():
    options = gather_scatter.scatter_options(PATTERNS["rows"](11, 7), "fill", "")

    def first_wins(x, indices, updates):
        writes = Writes.of(x, indices, updates, **options)
        result = x.flatten()
        result[writes.places[::-1]] = writes.values[::-1]
        return result.reshape(x.shape)

    def blended(x, indices, updates):
        return np.ma.filled(
            gather_scatter.scatter.build("float32", "jit").reference(x, indices, updates), 0.5
        )

    assert not failures(gather_scatter.scatter, first_wins)
    assert {"crowded", "duplicates"} <= failures(gather_scatter.scatter, blended)


def test_any_tied_tangent_may_be_gathered_but_not_their_sum():
    window = window_geometry((9, 10), (3, 2), None, "VALID")

    def tied(tangents, x):
        seen = window.listed(x, 0)
        return np.where(seen == seen.max(-1, keepdims=True), window.listed(tangents, 0), np.nan)

    assert not failures(pooling.select_and_gather_add, lambda *args: np.nanmin(tied(*args), -1), op="max")
    assert "ties" in failures(
        pooling.select_and_gather_add, lambda *args: np.nansum(tied(*args), -1), op="max"
    )


def test_rng_uniform_rejects_a_slight_bias_and_a_closed_range():
    def drawing(power, extra=0):
        def backend(low, high):
            unit = np.random.default_rng(0).random(rng_uniform.DRAWS) ** power
            return np.floor(low + unit * (high + extra - low)).astype(np.int32)

        return failures(rng_uniform.rng_uniform, backend, "int32")

    assert not drawing(1)
    assert "distribution" in drawing(1.03)
    assert "range" in drawing(1, extra=1)


def test_argmax_may_choose_any_nan_but_must_choose_one():
    def last_nan(x):
        last = x.shape[1] - 1 - x[:, ::-1].argmax(1)
        return np.where(np.isnan(x).any(1), last, x.argmax(1)).astype(np.int32)

    def skipping_nan(x):
        return np.where(np.isnan(x), -np.inf, x).argmax(1).astype(np.int32)

    axes = {"primitive": "argmax", "shape": (3, 129)}
    assert not failures(reductions.arg_extreme, last_nan, **axes)
    assert {"special", "nan"} <= failures(reductions.arg_extreme, skipping_nan, **axes)
