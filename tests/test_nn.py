"""The `nn` cases pass what is legal and reject what is slightly wrong. NumPy plays the backend."""

import itertools

import mpmath
import numpy as np
import pytest
from scipy import special

from jax_conformance import dtypes
from jax_conformance.harness.judging.oracle import judge
from jax_conformance.suites.nn import _formulas, activations, attention, one_hot, softmax, standardize
from jax_conformance.suites.nn._attention import Attention
from jax_conformance.suites.nn._rows import Along
from jax_conformance.suites.nn._softmax import Call

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def failures(harness, backend, dtype="float32"):
    """The inputs and the checks on which `backend` fails."""
    found = set()
    for name, build in harness.inputs.items():
        args = build(np.random.default_rng(1))
        wrong = [m.check for m in judge(harness, dtype, args, backend(*args)) if not m.ok]
        found |= {name, *wrong} if wrong else set()
    return found


def online_softmax(x, where=True, block=8, start=-np.inf):
    wide = np.where(where, x, -np.inf).astype(np.promote_types(x.dtype, np.float32))
    top, total = np.full((len(x), 1), start, wide.dtype), 0
    for part in np.split(wide, range(block, x.shape[1], block), 1):
        before, top = top, np.maximum(top, part.max(1, keepdims=True))
        shift = np.where(top == -np.inf, 0, top)
        total = total * np.exp(before - shift) + np.exp(part - shift).sum(1, keepdims=True)
    return np.where(where, np.exp(wide - top) / total, 0).astype(x.dtype)


def softmax_failures(backend, dtype="float32", primitive="softmax", **axes):
    return failures(softmax.values.build(primitive, dtype, "jit", **axes), backend, dtype)


@pytest.mark.parametrize("dtype", dtypes.FLOAT)
def test_an_online_softmax_passes(dtype):
    assert not softmax_failures(online_softmax, dtype, where="full")
    assert not softmax_failures(lambda x: online_softmax(x, block=1), dtype, shape=(3, 131))


def test_a_slightly_wrong_softmax_fails():
    def summed_in_its_type(x):
        weights = np.exp(x - x.max(1, keepdims=True))
        return weights / np.add.accumulate(weights, 1)[:, -1:]

    def masked_by_adding(x, where):
        return online_softmax(x - np.float32(1e9) * ~where)

    assert "normal" in softmax_failures(lambda x: online_softmax(x) * np.float32(1 + 2e-5))
    assert "wide" in softmax_failures(lambda x: online_softmax(x) + np.float32(1e-30))
    assert "far_below" in softmax_failures(lambda x: online_softmax(x, start=0))
    assert "huge_ties" in softmax_failures(lambda x: np.exp(x - special.logsumexp(x, 1, keepdims=True)))
    assert "equal" in softmax_failures(summed_in_its_type, "bfloat16", shape=(3, 4099))
    assert {"nan_under_mask", "huge_under_mask", "wholly_masked"} <= softmax_failures(
        masked_by_adding, where="full"
    )


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
def test_scipys_logsumexp_passes(dtype):
    def backend(x, b):
        result, sign = special.logsumexp(x, 1, b, return_sign=True)
        return result.real, sign

    # SciPy's result for a sum of zero, or of an infinity, has changed between its releases.
    corners = {"only_minus_infinity", "plus_infinity", "only_zero_weights", "cancelling_weights"}
    found = softmax_failures(backend, dtype, "logsumexp", b="full", return_sign=True)
    assert found - {"values-0", "values-1", "negative_weights_at_infinity"} <= corners


def test_logsumexp_must_keep_the_signs_of_weights_and_drop_zero_ones():
    def backend(x, b):
        top = x.max(1, keepdims=True)
        return np.log((np.abs(b) * np.exp(x - top)).sum(1)) + top[:, 0]

    found = softmax_failures(backend, primitive="logsumexp", b="full")
    assert {"negative_weights", "huge_at_zero_weights", "cancelling_weights"} <= found
    assert "normal" not in found


def assert_are_derivatives(values, derivatives, args, varied, second_order=False):
    """The JVP against differences of the values, the VJPs against the JVP, and the rest against those."""
    primals, tangents, cotangent = args[: -varied - 1], args[-varied - 1 : -1], args[-1]

    def slope(function):
        def at(step):
            moved = [x + step * t for x, t in zip(primals, tangents, strict=False)]
            return function(*moved, *primals[varied:]).value

        return np.ma.getdata(at(1e-6) - at(-1e-6)) / 2e-6

    pushed, *pulled = (each.value for each in derivatives(*args))
    assert np.ma.allclose(pushed, slope(lambda *point: values(*point)[0]), atol=1e-7)
    inner = sum((gradient * tangent).sum() for gradient, tangent in zip(pulled, tangents, strict=False))
    assert np.isclose(inner, (pushed * cotangent).sum())
    for i in range(varied * second_order):
        second = slope(lambda *point, i=i: derivatives(*point, *tangents, cotangent)[1 + i])
        assert np.allclose(pulled[varied + i], second, atol=1e-7)


def normal_input(harness):
    return harness.inputs["normal"](np.random.default_rng(0))


@pytest.mark.parametrize(("name", "b"), [*((name, None) for name in softmax.ALL), ("logsumexp", "full")])
def test_the_derivatives_of_softmax_are_those_of_its_values(name, b):
    axes = {"shape": (3, 4, 5), "axis": (0, 2), "where": "full", "b": b}
    call, args = (
        Call("jax.nn", name, "float64", **axes),
        normal_input(softmax.derivatives.build(name, "float64", **axes)),
    )
    assert_are_derivatives(call.values, call.derivatives, args, 1 + bool(b), second_order=True)


def test_the_derivatives_of_standardize_are_those_of_its_values():
    call = standardize.Standardize("float64", Along(standardize.BASE, -1), "stable", where=True)
    args = normal_input(standardize.derivatives.build("float64", where=True))
    assert_are_derivatives(call.values, call.derivatives, args, 1)


def test_the_derivatives_of_attention_are_those_of_its_values():
    axes = {"size": (5, 7, 3), "heads": (4, 2), "batch": 2, "bias": "1N1S", "mask": "B1TS", "lengths": "both"}
    call, args = (
        Attention("float64", **axes),
        normal_input(attention.derivatives.build("float64", "jit", **axes)),
    )
    assert_are_derivatives(call.values, call.derivatives, args, 4)


def test_each_derivative_is_judged_by_its_own_size():
    def backend(x, t, c, floor=0.0):
        p = online_softmax(x)
        pushed = (p * t).sum(1)
        second = p * (t - pushed[:, None]) * c[:, None]
        return pushed, np.where(p < floor, 0, p) * c[:, None], second, second

    harness = softmax.derivatives.build("logsumexp", "float32")
    assert not failures(harness, backend)
    assert {"wide", "vjp-x"} <= failures(harness, lambda *args: backend(*args, floor=1e-30))
    assert {"jvp-of-vjp-x", "vjp-of-vjp-x"} <= failures(
        harness, lambda *a: (*backend(*a)[:2], 0 * a[1], 0 * a[1])
    )


def test_only_the_fast_algorithm_of_standardize_may_cancel():
    def fast(x, epsilon=1e-5, ddof=0):
        mean, count = x.mean(1, keepdims=True), x.shape[1]
        variance = np.maximum((x * x).mean(1, keepdims=True) - mean * mean, 0) * (count / (count - ddof))
        return (x - mean) / np.sqrt(variance + epsilon)

    assert not failures(standardize.values.build("float32"), fast)
    assert "large_offset" in failures(standardize.values.build("float32", algorithm="stable"), fast)
    assert "near_epsilon" in failures(standardize.values.build("float32"), lambda x: fast(x, epsilon=1e-6))
    assert "normal" in failures(standardize.values.build("float32"), lambda x: fast(x, ddof=1))


def flash_attention(q, k, v, *, diagonal=0, fill=-np.inf, rescales=True, logits_in=np.float32, block=8):
    """Causal, with an online softmax, in base 2, and with weights that are rounded to the operands' type."""
    dtype, (queries, keys) = q.dtype, (q.shape[1], k.shape[1])
    q, k, v = (each.astype(np.float32).swapaxes(1, 2) for each in (q, k, v))
    logits = (q @ k.swapaxes(2, 3)).astype(logits_in).astype(np.float32)
    logits *= np.float32(np.log2(np.e) / np.sqrt(q.shape[3]))
    logits = np.where(np.tri(queries, keys, diagonal, bool), logits, np.float32(fill))
    top, total, output = np.float32(-np.inf), 0, 0
    for start in range(0, keys, block):
        part = logits[..., start : start + block]
        before, top = top, np.maximum(top, part.max(3, keepdims=True))
        weights, decay = np.exp2(part - top), np.exp2(before - top)
        total = total * decay + weights.sum(3, keepdims=True)
        weights = weights.astype(dtype).astype(np.float32)
        output = output * (decay if rescales else 1) + weights @ v[:, :, start : start + block]
    return (output / total).swapaxes(1, 2).astype(dtype), np.exp2(logits - (top + np.log2(total)))


def attention_failures(dtype="float32", size=attention.BASE, **flaws):
    harness = attention.values.build(dtype, "jit", size, causal=True)
    return failures(harness, lambda *args: flash_attention(*args, **flaws)[0], dtype)


@pytest.mark.parametrize("dtype", ["float32", *dtypes.HALF])
def test_flash_attention_passes(dtype):
    def backward(q, k, v, *directions):
        output, p = flash_attention(q, k, v)
        q, k, v, dq, dk, dv, c, output = (
            x.astype(np.float32).swapaxes(1, 2) for x in (q, k, v, *directions, output)
        )
        d_logits = (dq @ k.mT + q @ dk.mT) / 4
        pushed = p * (d_logits - (p * d_logits).sum(3, keepdims=True)) @ v + p @ dv
        in_logits = (p * (c @ v.mT - (c * output).sum(3, keepdims=True))).astype(dtype).astype(np.float32) / 4
        results = pushed, in_logits @ k, in_logits.mT @ q, p.astype(dtype).astype(np.float32).mT @ c
        return tuple(each.swapaxes(1, 2).astype(dtype) for each in results)

    harness = attention.derivatives.build(dtype, "jit", causal=True)
    assert not attention_failures(dtype)
    assert not failures(harness, backward, dtype)
    off = 1.001 if dtype == "float32" else 1.25
    found = failures(harness, lambda *args: tuple(x * x.dtype.type(off) for x in backward(*args)), dtype)
    assert {"jvp", "vjp-query", "vjp-key", "vjp-value"} <= found


def test_slightly_wrong_attention_fails():
    assert "equal" in attention_failures("bfloat16", diagonal=1)
    assert "huge_negative" in attention_failures(fill=-1e9)
    assert "late_maximum" in attention_failures("bfloat16", size=(27, 27, 16), rescales=False)
    assert "far_below" in attention_failures("bfloat16", logits_in="bfloat16")
    assert "normal" in attention_failures(logits_in="float16")


def test_the_standard_tier_has_every_pair_of_attentions_options():
    pairs = {frozenset(pair) for names in attention.COVERING for pair in itertools.combinations(names, 2)}
    assert pairs == set(map(frozenset, itertools.combinations(attention.OPTIONS, 2)))


def test_one_hot_must_not_narrow_its_indices():
    harness = one_hot.one_hot.build("int32", x64=False)
    assert not failures(harness, lambda x: np.float32(x[..., None] == np.arange(7)), "int32")
    assert "with_a_high_bit" in failures(
        harness, lambda x: np.float32(np.int16(x)[..., None] == np.arange(7)), "int32"
    )


def clip(x, low, high):
    return min(max(x, low), high)


def softplus(x):
    return mpmath.log1p(mpmath.exp(x))


# As JAX documents them.
DEFINITIONS = {
    "identity": lambda x: x,
    "relu": lambda x: max(x, 0),
    "relu6": lambda x: clip(x, 0, 6),
    "hard_tanh": lambda x: clip(x, -1, 1),
    "leaky_relu": lambda x, slope=0.01: x if x >= 0 else slope * x,
    "hard_sigmoid": lambda x: mpmath.mpf(clip(x + 3, 0, 6)) / 6,
    "hard_silu": lambda x: x * clip(x + 3, 0, 6) / 6,
    "sparse_sigmoid": lambda x: clip((x + 1) / 2, 0, 1),
    "sparse_plus": lambda x: 0 if x <= -1 else x if x >= 1 else (x + 1) ** 2 / 4,
    "tanh": mpmath.tanh,
    "sigmoid": lambda x: 1 / (1 + mpmath.exp(-x)),
    "silu": lambda x: x / (1 + mpmath.exp(-x)),
    "softplus": softplus,
    "log_sigmoid": lambda x: -softplus(-x),
    "mish": lambda x: x * mpmath.tanh(softplus(x)),
    "soft_sign": lambda x: x / (abs(x) + 1),
    "squareplus": lambda x, b=4: (x + mpmath.sqrt(x * x + b)) / 2,
    "elu": lambda x, alpha=1: x if x > 0 else alpha * mpmath.expm1(x),
    "celu": lambda x, alpha=1: x if x > 0 else alpha * mpmath.expm1(x / alpha),
    "selu": lambda x: _formulas.SELU_SCALE * (x if x > 0 else _formulas.SELU_ALPHA * mpmath.expm1(x)),
    "gelu": lambda x: x / 2 * (1 + mpmath.tanh(mpmath.sqrt(2 / mpmath.pi) * (x + 0.044715 * x**3))),
    "exact_gelu": lambda x: x / 2 * mpmath.erfc(-x / mpmath.sqrt(2)),
    "log1mexp": lambda x: mpmath.log(1 - mpmath.exp(-x)),
}
ROWS = activations.ACTIVATIONS | {"exact_gelu": activations.EXACT_GELU}


@pytest.mark.parametrize(
    ("name", "parameter"),
    [*((name, ()) for name in ROWS), *((name, (0.3,)) for name in activations.WITH_PARAMETER)],
)
def test_the_closed_forms_agree_with_mpmath(name, parameter):
    sizes = [1e-9, 0.4, 1.7, 4.5, 11, *([] if "gelu" in name else [70])]
    points = np.array(sizes if name == "log1mexp" else [*sizes, *np.negative(sizes)], np.longdouble)
    args = [points, *(np.full_like(points, each) for each in parameter)]
    exact = activations.exact_of(name, ROWS[name], "float64")(args, 2)
    with mpmath.workdps(100):
        for partial, values in exact.items():
            orders = [partial.count(position) for position in range(len(args))]
            right = [
                float(mpmath.diff(DEFINITIONS[name], (mpmath.mpf(float(x)), *parameter), orders))
                for x in points
            ]
            assert np.allclose(np.asarray(values, float), right, rtol=1e-13, atol=1e-90), partial


def test_an_activation_is_judged_in_its_tails():
    def sweep(name, backend):
        return failures(activations.activation.build(name, "float32", "jit"), backend)

    assert not sweep("softplus", lambda x: np.logaddexp(x, 0))
    assert {"tails", "huge"} <= sweep("softplus", lambda x: np.log(1 + np.exp(x)))
    assert "near_seams" in sweep("softplus", lambda x: np.where(x > 10, x, np.logaddexp(x, 0)))
    assert "negative_tiny" in sweep("elu", lambda x: np.where(x > 0, x, np.exp(x) - 1))
    assert "nan" in sweep("relu", lambda x: np.where(x > 0, x, 0))
