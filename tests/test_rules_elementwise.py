"""The elementwise rules, on traced calls: they agree with the CPU, and leave open what JAX leaves open."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jax_conformance import Harness, Spec, dtypes, oracle_for
from jax_conformance.harness.judging.oracle import judge
from jax_conformance.harness.semantics import equations
from jax_conformance.harness.semantics.graph import graph_of, on_host

SMOOTH = (
    "neg sign square one_minus_square reciprocal sqrt rsqrt exp expm1 exp2 log log1p log2 logistic "
    "sin cos tan asin acos atan sinh cosh tanh asinh atanh abs"
)
REAL = (
    "floor ceil round is_finite cbrt exp2m1 log2p1 sinpi cospi tanpi asinpi acospi atanpi "
    "erf erfc erf_inv digamma bessel_i0e bessel_i1e"
)
ORDER = "eq ne lt le gt ge max min"
LOGIC = "bitwise_and bitwise_or bitwise_xor"
SHIFTS = "shift_left shift_right_logical shift_right_arithmetic"


@pytest.fixture(autouse=True)
def x64_without_warnings():
    with jax.enable_x64(), np.errstate(all="ignore"):
        yield


def draw(dtype, shape, seed=0):
    rng = np.random.default_rng(seed)
    if dtypes.is_inexact(dtype):
        real, imaginary = rng.uniform(0.3, 0.6, (2, *shape))
        return dtypes.cast(real + 1j * imaginary if dtypes.kind(dtype) == "c" else real, dtype)
    bits = rng.integers(-(2**63), 2**63, shape) >> rng.choice([0, 60], shape)
    return np.asarray(bits > 0 if dtype == "bool" else bits).astype(dtype)


def calls(names):
    """Of the functions that this JAX has."""
    return lambda *args: [getattr(lax, name)(*args) for name in names.split() if hasattr(lax, name)]


def assert_agrees(fn, *args):
    """`fn` gives a list, each made by one equation from the arguments."""
    args = [arg if isinstance(arg, jax.Array) else np.asarray(arg) for arg in args]
    graph = graph_of(jax.make_jaxpr(fn)(*args))
    held = dict(zip(graph.inputs, map(on_host, args), strict=True))
    observed = dict(zip(graph.outputs, map(on_host, jax.jit(fn)(*args)), strict=True))
    exact = dict(zip(graph.outputs, equations.evaluate(graph, list(held.values())), strict=True))
    assert graph.equations
    for equation in graph.equations:
        operands = [held.get(value, value.constant) for value in equation.inputs]
        (output,), oracle = equation.outputs, equations.oracle_of(equation)
        got, returns = observed[output], Spec(output.dtype_name)
        if got.dtype.names:
            assert np.array_equal(got, exact[output])
            continue
        harness = Harness(fn, {"only": None}, oracle.reference, oracle.tolerance, returns=returns)
        for measure in judge(harness, output.dtype_name, operands, got):
            assert measure.ok, f"{equation}: {measure.error} {measure.detail}"
        right = oracle.reference(*map(dtypes.widen, operands))
        judged = ~np.ma.getmaskarray(right)
        if dtypes.is_inexact(got.dtype):
            # Long doubles may differ from doubles by rounding, and by no more.
            np.testing.assert_allclose(exact[output][judged], np.asarray(right)[judged], rtol=1e-13)
        else:
            assert np.array_equal(exact[output][judged], got[judged])


@pytest.mark.parametrize(
    ("dtype", "shape"),
    [("float32", (9,)), ("float64", ()), ("bfloat16", (2, 3)), ("float16", (0, 2)), ("float8_e4m3fn", (9,))],
)
def test_real_functions(dtype, shape):
    x, y = draw(dtype, shape), draw(dtype, shape, 1)
    assert_agrees(calls("neg floor square exp sqrt tanh" if "8" in dtype else f"{SMOOTH} {REAL}"), x)
    assert_agrees(calls(f"add sub mul div rem pow atan2 atan2pi nextafter {ORDER}"), x, y)


@pytest.mark.parametrize("shape", [(), (0,)])
def test_special_functions(shape):
    x, y = 20 + draw("float64", shape), 19 + draw("float64", shape, 1)
    assert_agrees(calls("lgamma acosh"), x)
    assert_agrees(calls("igamma igammac igamma_grad_a zeta"), x, y)
    assert_agrees(lambda x, y, z: [lax.betainc(x, y, z), lax.polygamma(2.0, x)], x, y, draw("float64", shape))


def test_scipy_alone_judges_a_large_float64_array():
    x = np.linspace(0.01, 26, 3000)
    for name in ("erf", "erfc", "lgamma", "digamma", "bessel_i0e", "bessel_i1e"):
        oracle = oracle_for(name, "float64")
        sharp = oracle.reference(x[::20]).astype(float)
        measure = partial(
            oracle.tolerance.measure,
            name,
            expected=oracle.reference(x)[::20],
            dtype="float64",
            scale=oracle.tolerance.scale(x)[::20],
        )
        assert measure(sharp).error <= oracle.tolerance.tolerance / 2
        assert not measure(sharp * (1 + 1e-13)).ok


@pytest.mark.parametrize(("dtype", "shape"), [("complex64", (9,)), ("complex128", ())])
def test_complex_functions(dtype, shape):
    z, w = draw(dtype, shape), draw(dtype, shape, 1)
    assert_agrees(calls(f"{SMOOTH} acosh real imag conj"), z)
    assert_agrees(calls("add sub mul div pow atan2 eq ne max min"), z, w + 2)
    assert_agrees(calls("complex"), z.real, w.imag)
    assert_agrees(calls("conj"), z.real)


@pytest.mark.parametrize(
    ("dtype", "shape"),
    [("int8", (99,)), ("uint32", ()), ("int64", (99,)), ("uint64", (99,)), ("int4", (99,)), ("uint4", (99,))],
)
def test_integers(dtype, shape):
    x, y = draw(dtype, shape), draw(dtype, shape, 1)
    narrow = dtype.endswith("t4")
    assert_agrees(calls("neg sign square bitwise_not" + ("" if narrow else " population_count clz")), x)
    assert_agrees(calls(f"add sub mul div rem {ORDER} {LOGIC} {SHIFTS}" + ("" if narrow else " mulhi")), x, y)
    assert_agrees(lambda x, y: [lax.clamp(y, x, np.array(5, dtype)), lax.integer_pow(x, 301)], x, y)


def test_booleans_and_keys():
    which, other = draw("bool", (9,)), draw("bool", (9,), 1)
    assert_agrees(calls(f"{ORDER} {LOGIC}"), which, other)
    first, second = (jax.vmap(jax.random.key)(np.arange(9) % n) for n in (2, 3))
    assert_agrees(calls("eq ne"), first, second)
    assert_agrees(calls("ne"), first, second[1])
    assert_agrees(calls("select_n"), which, first, second)
    assert_agrees(calls("select_n"), np.arange(9) % 3, first, second, first)


def test_special_values_and_broadcasting():
    x = np.float32([-np.nan, -np.inf, -1, -0.0, 0.0, 2.5, np.inf, np.nan])
    total = [lax.eq_to_p, lax.lt_to_p, lax.le_to_p]
    assert_agrees(calls(f"add mul div rem {ORDER}"), x[:, None], x[None])
    assert_agrees(lambda x, y: [each.bind(x, y) for each in total], x[:, None], x[None])
    assert_agrees(calls("pow"), x, np.float32(0.5))
    assert_agrees(calls("clamp"), x[2], x, x[5])
    assert_agrees(calls("select_n"), np.int32([-1, 0, 1, 2, 3, 1, 0, 2]), x, -x, x + 1)
    assert_agrees(calls("select_n"), True, x, -x)


def test_params():
    def fn(x, n, half):
        return [
            lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN),
            lax.round(x),
            *(lax.integer_pow(x, y) for y in (-3, -1, 0, 7)),
            lax.pow(x, n),
            lax.mul(half, half, out_dtype="float32"),
            lax.mul(n, n, out_dtype="int32"),
            lax.exp(x, accuracy=lax.AccuracyMode.HIGHEST),
            *(lax.reduce_precision(x, *widths) for widths in [(2, 1), (8, 0), (11, 52)]),
        ]

    x = np.arange(-4, 4, 0.5, np.float32)
    assert_agrees(fn, x, np.arange(-24, 24, 3, np.int8), draw("bfloat16", x.shape))


@pytest.mark.skipif(not hasattr(lax, "polynomial"), reason="this JAX lacks them")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_multiply_adds(dtype):
    a, b = draw(dtype, (9,)), draw(dtype, (9,), 1)
    assert_agrees(calls("fma fmuladd"), a, b, -a * b)
    assert_agrees(lambda x, c: [lax.polynomial(x, [c, x, c])], a, b[0])


@pytest.mark.skipif(not hasattr(lax, "polynomial"), reason="this JAX lacks it")
@pytest.mark.parametrize("dtype", ["bfloat16", "int8"])
def test_a_long_polynomial(dtype):
    assert_agrees(lambda x, c: [lax.polynomial(x, [c] * 33)], draw(dtype, (9,)), draw(dtype, ()))


def test_the_sum_of_cotangents():
    x = draw("float32", (3,))
    graph = graph_of(jax.make_jaxpr(lambda x: jax.vjp(lambda x: jnp.sin(x) * x, x)[1](x))(x))
    assert "add_any" in [equation.name for equation in graph.equations]
    x = dtypes.widen(x)
    np.testing.assert_allclose(equations.evaluate(graph, [x])[0], x * (np.sin(x) + x * np.cos(x)))


@pytest.mark.filterwarnings("ignore:Casting complex")
@pytest.mark.parametrize("dtype", ["bool", "int4", "uint64", "bfloat16", "float32", "float64", "complex64"])
def test_conversions(dtype):
    x = draw(dtype, () if dtype in ("uint64", "float32") else (3, 8))
    x = dtypes.cast(dtypes.widen(x) * 600 - 250, dtype) if dtypes.is_inexact(dtype) else x
    targets = {"bool", "uint4", "int8", "float8_e4m3fn", "float16", "bfloat16", "float32", "complex128"}
    assert_agrees(lambda x: [lax.convert_element_type(x, to) for to in sorted(targets - {dtype})], x)


@pytest.mark.parametrize(
    ("dtype", "shape", "to"),
    [
        ("float32", (), "int32"),
        ("float64", (3,), "uint16"),
        ("uint8", (4,), "float32"),
        ("bfloat16", (0, 2), "uint32"),
        ("int4", (5, 2), "uint8"),
        ("int16", (5,), "int4"),
    ],
)
def test_bitcasts(dtype, shape, to):
    assert_agrees(lambda x: [lax.bitcast_convert_type(x, to)], draw(dtype, shape))


def test_only_a_conversion_that_rounds_a_float_has_noise():
    def noise(x, old, new):
        return oracle_for("convert_element_type", old, new_dtype=np.dtype(new)).noise(np.array(x))

    assert noise([1.0, 1.001, np.nan], "float32", "bfloat16").tolist() == [0, 2.0**-7, 0]
    assert noise([1.001], "bfloat16", "float32") == noise([2**24 + 1], "int32", "float32") == 0


@pytest.mark.parametrize("asked", [{"rtol": 1e-3}, {"atol": 3e-3}, {"ulps": 10_000}])
def test_an_accuracy_that_the_program_asked_for_is_allowed(asked):
    x = np.ones(1)

    def passes(error, accuracy):
        bound = oracle_for("exp", "float32", accuracy=accuracy).tolerance
        return bound.measure("exp", np.exp(x) + error, np.exp(x), "float32", scale=bound.scale(x)).ok

    assert passes(2e-3, lax.Tolerance(**asked))
    assert not passes(4e-3, lax.Tolerance(**asked))
    assert not passes(2e-3, lax.AccuracyMode.DEFAULT)


@pytest.mark.parametrize(
    ("name", "dtype", "operands"),
    [
        ("exp", "complex64", [[1j, -np.inf]]),
        ("mul", "complex64", [[1j, 2e19 + 1e19j], [1j, 2e19 + 1e19j]]),
        ("pow", "complex64", [[0j, 0j], [2 + 0j, 1j]]),
        ("atan2", "complex64", [[1j, 1j], [3 + 0j, -3]]),
        ("pow", "bfloat16", [[-1.0, -1.0], [255, 257]]),
        ("add", "float8_e4m3fn", [[1.0, 448], [1.0, 448]]),
        ("polygamma", "float32", [[1.0, 1.5], [1.0, 1.0]]),
        ("shift_left", "int64", [[1, 1], [64, -1]]),
        ("select_n", "int64", [[1, 2], [0.0, 0.0], [1.0, 1.0]]),
    ],
)
def test_what_jax_does_not_promise_is_left_open(name, dtype, operands):
    values = oracle_for(name, dtype).reference(*map(np.array, operands))
    assert np.ma.getmaskarray(values).tolist() == [False, True]
