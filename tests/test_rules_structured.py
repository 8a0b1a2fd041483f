"""The rules of the structured primitives agree with the CPU on traced calls, and raise no false alarm."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jax_conformance import Harness, Spec, dtypes, oracle_for
from jax_conformance.harness.judging.oracle import judge
from jax_conformance.harness.model.formats import products_keeping
from jax_conformance.harness.semantics import equations
from jax_conformance.harness.semantics.graph import graph_of, on_host
from jax_conformance.harness.semantics.rule import Unjudged

RNG = np.random.default_rng(0)
UNEVEN = ((2, -1), (1, 2))


def normal(*shape, dtype="float32"):
    return RNG.standard_normal(shape).astype(dtype)


def whole(*shape, dtype="int32"):
    return RNG.integers(-100, 100, shape).astype(dtype)


def traced(fn, *args):
    return graph_of(jax.make_jaxpr(fn)(*args))


def last_oracle(fn, *args):
    return equations.oracle_of(traced(fn, *args).equations[-1])


def failures(fn, args, results):
    """The checks that `results` fail, for a function that is one primitive on its own arguments."""
    oracle, results = last_oracle(fn, *args), [np.asarray(each) for each in equations.listed(results)]
    specs = [Spec(each.dtype.name) for each in results]
    harness = Harness(fn, {"given": None}, oracle.reference, oracle.tolerance, oracle.check, specs)
    with np.errstate(all="ignore"):
        measures = judge(harness, args[0].dtype.name, args, results if len(results) > 1 else results[0])
        return {each.check for each in measures if not each.ok}


def gather(numbers, sizes, mode="fill", **options):
    numbers = lax.GatherDimensionNumbers(*numbers)
    return partial(lax.gather, dimension_numbers=numbers, slice_sizes=sizes, mode=mode, **options)


def scatter(function, numbers=((1,), (0,), (0,)), mode="fill", **options):
    return partial(function, dimension_numbers=lax.ScatterDimensionNumbers(*numbers), mode=mode, **options)


def dot(numbers=(((1,), (0,)), ((), ())), **options):
    return partial(lax.dot_general, dimension_numbers=numbers, **options)


def ragged(summed, batch, axis, group):
    numbers = lax.RaggedDotDimensionNumbers((summed, batch), [axis], group)
    return partial(lax.ragged_dot_general, ragged_dot_dimension_numbers=numbers)


def conv(strides=(1, 1), padding=UNEVEN, **options):
    return partial(lax.conv_general_dilated, window_strides=strides, padding=padding, **options)


def selecting(primitive, **options):
    course = {"window_dimensions": (3, 2), "window_strides": (2, 1), "padding": ((1, 1), (0, 1))}
    return partial(primitive.bind, select_prim=lax.le_p, **course, **options)


def argmax_pair(a, b):
    first = (a[0] > b[0]) | ((a[0] == b[0]) & (a[1] < b[1]))
    return lax.select(first, a[0], b[0]), lax.select(first, a[1], b[1])


X, CUBE, ROWS = normal(5, 6), normal(3, 4, 5), np.array([[3], [-1], [0], [3], [9]], np.int8)
ZERO, LOWEST, NO_INDEX = np.float32(0), np.float32(-np.inf), np.zeros((2, 0), np.int32)
SIZES = np.array([[1, 0, 3], [2, 2, 0]], np.int32)

MOVES = {
    "broadcast": lambda x: lax.broadcast_in_dim(x, (6, 2, 5), (2, 0)),
    "reshape": lambda x: lax.reshape(x, (3, 10), (1, 0)),
    "scalar": lambda x: lax.broadcast(lax.rev(lax.squeeze(x[1:2, 2:3], (0, 1)), ()), (2,)),
    "transpose": lambda x: lax.rev(x.T, (1,)),
    "slice": lambda x: lax.slice(x, (1, 0), (5, 6), (3, 2)),
    "pad": lambda x: lax.pad(x, x[0, 0], [(-3, 2, 2), (7, -9, 0)]),
    "pad_nothing": lambda x: lax.pad(x[:0], x[0, 0], [(1, 2, 3), (-1, -2, 1)]),
    "split": lambda x: lax.concatenate(lax.split(x, (1, 0, 5), 1)[::-1], 1),
    "stack": lambda x: jnp.stack(jnp.unstack(x[0])[::2]),
    "tile": lambda x: jnp.tile(x, (2, 3)),
    "dynamic": lambda x: lax.dynamic_update_slice(x, lax.dynamic_slice(x, (9, 1), (2, 3)), (-1, 0)),
    "gather": lambda x: gather(((1,), (0,), (0,)), (1, 4))(x, ROWS),
    "scatter": lambda x: x.at[np.array([4, 7, 0])].set(x[:3]),
}
# Each is one primitive on its own arguments.
CALLS = {
    "gather_clip": (gather(((0, 2), (), (1,)), (2, 3), "clip"), X, ROWS),
    "gather_fill": (gather(((), (0,), (0,)), (1,), fill_value=7), whole(4, dtype="uint8"), ROWS),
    "gather_no_index": (gather(((1, 2), (), ()), (2, 3)), X, NO_INDEX),
    "gather_scalar": (gather(((), (), ()), ()), normal(), NO_INDEX[0]),
    "gather_batched": (gather(((), (1,), (1,), (0,), (0,)), (1, 1), "clip"), X, ROWS),
    "scatter_twice": (scatter(lax.scatter, mode="clip"), X, ROWS, np.ones((5, 3), np.float32)),
    "scatter_no_index": (scatter(lax.scatter_add, ((1, 2), (), ())), X, NO_INDEX, normal(2, 3, 3)),
    "scatter_scalar": (scatter(lax.scatter_add, ((), (), ())), normal(), NO_INDEX[0], normal()),
    "scatter_empty": (scatter(lax.scatter_add), X[:0], ROWS, X),
    "scatter_sub": (scatter(lax.scatter_sub), X, ROWS, X),
    "scatter_mul": (scatter(lax.scatter_mul, mode="clip"), X, ROWS, X),
    "scatter_max": (scatter(lax.scatter_max), X > 0, ROWS, X < 1),
    "scatter_min": (scatter(lax.scatter_min), X.astype("bfloat16"), ROWS, -X.astype("bfloat16")),
    "dot_batched": (dot((((2,), (0,)), ((0,), (2,)))), CUBE, normal(5, 2, 3)),
    "dot_outer": (dot((((), ()), ((), ()))), normal(), X),
    "dot_empty": (dot(), X[:, :0], X[:0]),
    "dot_wraps": (dot(), whole(3, 9, dtype="int8"), whole(9, dtype="int8")),
    "dot_bool": (dot(), X > 1, X.T > 0),
    "dot_mixed": (dot(preferred_element_type="float32"), whole(3, 5), X.astype("bfloat16")),
    "dot_narrowed": (dot(preferred_element_type="float16"), X * 1e-6, X.T * 1e3),
    "dot_float8": (dot(), X.astype("float8_e4m3fn"), X.T.astype("float8_e4m3fn")),
    "dot_complex": (dot(precision=("high", "highest")), X + 1j * X[::-1], X.T + np.complex64(1j)),
    "dot_preset": (dot(precision="F32_F32_F32"), X.astype("bfloat16"), X.T.astype("bfloat16")),
    "dot_default_preset": (dot(precision=lax.DotAlgorithmPreset.DEFAULT), X, X.T),
    "ragged_rows": (ragged(([2], [2]), ([0], [1]), 1, [0]), normal(2, 4, 5), normal(3, 2, 5, 6), SIZES),
    "ragged_inner_rows": (ragged(([0], [0]), ([], []), 2, [2]), normal(5, 2, 4), normal(5, 6, 3), SIZES),
    "ragged_terms": (ragged(([0, 2], [1, 0]), ([], []), 2, []), normal(2, 5, 4), normal(4, 2, 6), SIZES),
    "ragged_batch": (ragged(([2], [1]), ([0], [0]), 0, []), normal(4, 2, 5), normal(4, 5, 3), SIZES[0]),
    "scaled_dot": (lax.scaled_dot, normal(3, 8), normal(8, 2)),
    "conv_groups": (
        conv((2, 1), feature_group_count=2, rhs_dilation=(1, 2)),
        normal(2, 4, 5, 6),
        normal(6, 2, 2, 2),
    ),
    "conv_batches": (conv(batch_group_count=2, lhs_dilation=(2, 3)), whole(4, 3, 5, 2), whole(6, 3, 2, 2)),
    "conv_no_axes": (conv((), ()), X, X),
    "conv_too_wide": (conv(), normal(1, 1, 2, 2), normal(1, 1, 5, 2)),
    "sum": (partial(lax.reduce_sum, axes=(2, 0)), CUBE.astype("float16")),
    "sum_scalar": (partial(lax.reduce_sum, axes=()), normal()),
    "sum_int4": (partial(lax.reduce_sum, axes=(0,)), whole(5, 3, dtype="int4")),
    "prod": (partial(lax.reduce_prod, axes=(1,)), X),
    "max_empty": (partial(lax.reduce_max, axes=(0,)), whole(0, 3, dtype="int4")),
    "min": (partial(lax.reduce_min, axes=(0, 1)), X),
    "and": (partial(lax.reduce_and, axes=(0,)), whole(2, 3, dtype="uint8")),
    "or": (partial(lax.reduce_or, axes=(0,)), X > 1),
    "xor": (partial(lax.reduce_xor, axes=(0,)), X > 0),
    "argmax": (partial(lax.argmax, axis=0, index_dtype="uint8"), X[0] > 0),
    "argmin": (partial(lax.argmin, axis=1, index_dtype="int32"), X),
    "reduce_sum": (lambda x, s: lax.reduce(x, s, lambda a, b: b + a, (0,)), X, ZERO),
    "reduce_floor": (lambda x, s: lax.reduce(x, s, lambda a, b: lax.max(b, a), (0,)), X, ZERO + 1),
    "reduce_pair": (
        lambda x, i, s, t: lax.reduce((x, i), (s, t), argmax_pair, (1,)),
        X,
        whole(5, 6),
        LOWEST,
        np.int32(0),
    ),
    "cumsum": (partial(lax.cumsum, axis=1, reverse=True), X),
    "cumprod": (lax.cumprod, whole(9, dtype="int8")),
    "cummax": (lax.cummax, X[:0]),
    "cummin": (lax.cummin, X),
    "cumlogsumexp": (lax.cumlogsumexp, X * 50),
    "window_sum": (lambda x: lax.reduce_window(x, 0.0, lax.add, (2, 3), (2, 1), UNEVEN, (2, 1), (1, 2)), X),
    "window_max": (lambda x: lax.reduce_window(x, -np.inf, lax.max, (9, 1), (1, 1), "VALID"), X),
    "window_min": (lambda x: lax.reduce_window(x, np.inf, lax.min, (), (), ()), normal()),
    "window_or": (
        lambda x, s: lax.reduce_window(x, s, lambda a, b: ~(~a & ~b), (2, 2), (1, 2), UNEVEN),
        X > 1,
        np.False_,
    ),
    "select_and_scatter_add": (selecting(lax.select_and_scatter_add_p), normal(3, 6), X),
    "select_and_gather_add": (
        selecting(lax.select_and_gather_add_p, base_dilation=(1, 1), window_dilation=(1, 2)),
        -X,
        X,
    ),
    "rfft": (partial(lax.fft, fft_type=lax.FftType.RFFT, fft_lengths=(4, 5)), CUBE),
    "irfft": (partial(lax.fft, fft_type=lax.FftType.IRFFT, fft_lengths=(11,)), X + 1j * X[::-1]),
}


@pytest.mark.parametrize("name", MOVES)
def test_moves_of_numbers_and_of_keys(name):
    def both(*arrays):
        return [MOVES[name](each) for each in arrays]

    args = X, whole(5, 6, dtype="int4"), jax.random.split(jax.random.key(0), (5, 6))
    # JAX cannot compile these for keys.
    args = args[:2] if name in ("reshape", "pad", "pad_nothing") else args
    exact = equations.evaluate(traced(both, *args), list(map(on_host, args)))
    for right, got in zip(exact, map(on_host, jax.jit(both)(*args)), strict=True):
        np.testing.assert_array_equal(right.astype(got.dtype), got, strict=True)


@pytest.mark.parametrize("name", CALLS)
def test_the_cpu_passes_and_its_errors_are_like_the_noise(name):
    fn, *args = CALLS[name]
    results = equations.listed(jax.jit(fn)(*args))
    exact = equations.evaluate(traced(fn, *args), args)
    if name == "scaled_dot":
        fn = partial(fn, preferred_element_type="bfloat16")
        args += [np.ones(shape, "float8_e8m0fnu") for shape in [(3, 1), (1, 2)]]
    else:
        assert not failures(fn, args, results)
    noise = last_oracle(fn, *CALLS[name][1:]).noise
    size = noise(*map(dtypes.widen, args)) if noise else 0.0
    for right, got in zip(exact, results, strict=True):
        assert np.all(np.abs(right.astype(complex) - np.asarray(got).astype(complex)) <= 6 * size)


def test_iota_empty_and_a_scattered_function():
    def fn(x):
        tripled = x.at[ROWS[:, 0]].apply(lambda value: 3 * value)
        return lax.broadcasted_iota("int8", (2, 300), 1), lax.iota("complex64", 3), tripled

    x = whole(5)
    for right, got in zip(equations.evaluate(traced(fn, x), [x]), jax.jit(fn)(x), strict=True):
        np.testing.assert_array_equal(right, got)
    assert last_oracle(lambda: lax.empty((2, 3), "bfloat16")).reference().mask.all()


def test_an_algorithm_may_round_as_it_says_and_no_more():
    def rounded(dtype):
        return X.astype(dtype).astype("float32") @ X.T.astype(dtype).astype("float32")

    fn = dot(precision=lax.DotAlgorithm("float16", "float16", "float32"))
    assert not failures(fn, [X, X.T], rounded("float16"))
    assert failures(fn, [X, X.T], rounded("float8_e4m3fn"))
    error = np.abs(rounded("float16") - X @ X.T) / last_oracle(fn, X, X.T).noise(X, X.T)
    assert 0.3 < error.max() < 4


def test_a_function_that_rounds_is_evaluated_but_not_judged():
    def fn(x, start):
        return lax.reduce(x, start, jnp.hypot, (0,))

    (exact,) = equations.evaluate(traced(fn, X, ZERO), [X, ZERO])
    np.testing.assert_allclose(exact, np.linalg.norm(X.astype(float), axis=0), rtol=1e-14)
    with pytest.raises(Unjudged, match="rounds"):
        failures(fn, [X, ZERO], fn(X, ZERO))


@pytest.mark.parametrize(
    ("name", "terms", "legal", "illegal"),
    [
        ("sum", [6e4, 6e4, -6e4], np.inf, None),
        ("sum", [6e4, 6e4, np.nan], np.nan, 1),
        ("sum", [2e4, 1e4, -2e4], 1e4, np.inf),
        ("sum", [2048, 1, 1], 2048, 2040),
        ("sum", [2040, 1, 1], 2042, 2041),
        ("prod", [1e3, 1e3, 1e-3], np.inf, None),
        ("prod", [1e-4, 1e-4, 1e4], 0, None),
        ("prod", [1e3, 1e3, 0], np.nan, None),
        ("prod", [1e2, 1e2, 0], 0, np.nan),
    ],
)
def test_any_order_may_overflow_or_stall_in_float16(name, terms, legal, illegal):
    fn, args = partial(getattr(lax, f"reduce_{name}"), axes=(0,)), [np.array(terms, np.float16)]
    assert not failures(fn, args, np.float16(legal))
    assert illegal is None or failures(fn, args, np.float16(illegal))


@pytest.mark.parametrize(
    ("fn", "args", "open_elements"),
    [
        (gather(((), (0,), (0,)), (1,), "promise_in_bounds"), [X[0], ROWS], [1, 4]),
        (gather(((), (0,), (0,)), (1,), indices_are_sorted=True), [X[0], ROWS], range(5)),
        (scatter(lax.scatter, ((), (0,), (0,))), [X[0], ROWS, X[1, :5]], [3]),
        (scatter(lax.scatter_add, ((), (0,), (0,)), unique_indices=True), [X[0], ROWS, X[1, :5]], [3]),
        (scatter(lax.scatter_add, ((), (0,), (0,)), "promise_in_bounds"), [X[0], ROWS, X[1, :5]], range(6)),
        (lambda x, s: lax.reduce(x, s, lambda a, b: a + b, (0,)), [X, ZERO + 1], range(6)),
        (lambda x, s: lax.reduce(x, s, lambda a, b: b, (0,)), [X, ZERO], range(6)),
        (
            lambda x, s: lax.reduce(x, s, lambda a, b: lax.select(a > b, a, b), (1,)),
            [np.float32([[1, 2], [1, np.nan], [0, 1e-40]]), LOWEST],
            [1, 2],
        ),
        (lax.ragged_dot, [X, normal(3, 6, 1), SIZES[0]], [4]),
        (
            conv((1,), ((0, 0),), rhs_dilation=(2,)),
            [np.float32([[[1, np.inf, 1, 1, 1]]]), X[None, :1, :2]],
            [0, 1],
        ),
        (selecting(lax.select_and_scatter_add_p), [X[:1, :4], np.float32([[1, 2, 3, np.nan]])], [2, 3]),
    ],
)
def test_what_jax_leaves_open_is_masked(fn, args, open_elements):
    result = last_oracle(fn, *args).reference(*map(dtypes.widen, args))
    assert np.flatnonzero(np.ma.getmaskarray(result)).tolist() == list(open_elements)


def test_noise_is_that_of_a_random_walk_and_none_where_a_sum_is_exact():
    noise, eps = oracle_for("reduce_sum", "float32", axes=(1,)).noise, dtypes.eps("float32")
    terms = np.array([[0.3, -0.4, 0, 0], [0.3, 0, 0, 0], [0.5, 0.5, 0.5, 0.5]])
    np.testing.assert_allclose(noise(terms) / eps, [0.05 + 2**0.5 / 4 * 0.5, 0, 1 + 1])
    assert not noise(whole(3, 4, dtype="float64")).any()
    default, highest = (last_oracle(dot(precision=each), X, X.T).noise for each in (None, "highest"))
    assert (default(X, X.T) > 100 * highest(X, X.T)).all()
    with products_keeping(24):
        np.testing.assert_array_equal(default(X, X.T), highest(X, X.T))
