"""Shows the backend's silently wrong answers in a line each, with nothing of the suite's in between."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
import onnxruntime
from jax import lax
from jax2onnx import to_onnx

floats, doubles, ints = (partial(np.array, dtype=name) for name in ("float32", "float64", "int32"))
NAN, INF = np.nan, np.inf
SQUARE = floats([[2, 1], [1, 3]])
WINDOWS = lax.GatherDimensionNumbers((1,), (), (0,))
INTO_ROWS = lax.ScatterDimensionNumbers((1,), (0,), (0,))

CALLS: dict[str, tuple[Any, ...]] = {
    "reshape with dimensions": (lambda x: lax.reshape(x, (4,), (1, 0)), floats([[1, 2], [3, 4]])),
    "dynamic_slice past the end": (lambda x, i: lax.dynamic_slice(x, [i], [2]), floats([1, 2, 3]), ints(2)),
    "dynamic_update_slice before the start": (
        lambda x, i: lax.dynamic_update_slice(x, x[:1] * 9, [i], allow_negative_indices=False),
        floats([1, 2, 3]),
        ints(-1),
    ),
    "gather by int8": (
        lambda x, i: lax.gather(x, i, WINDOWS, (2,), mode="clip"),
        floats(range(300)),
        np.int8([[127]]),
    ),
    "scatter that clips": (
        lambda x, i: lax.scatter_add(x, i, x[:1], INTO_ROWS, mode="clip"),
        SQUARE,
        ints([[-1]]),
    ),
    "reduce_max": (lambda x: lax.reduce_max(x, [0]), floats([1, NAN, 3])),
    "argmax": (lambda x: lax.argmax(x, 0, "int32"), floats([1, NAN, 3])),
    "cummax": (lax.cummax, floats([-INF, -INF])),
    "sort": (lax.sort, floats([NAN, 1, INF, 0])),
    "select": (lambda x: lax.select(x < 1, x, -x), floats([-0.0])),
    "reduce_sum": (lambda x: lax.reduce_sum(x, [0]), ints([2**31 - 1, 1])),
    "integer_pow": (lambda x: lax.integer_pow(x, 5), ints([101])),
    "shift_right_arithmetic": (lax.shift_right_arithmetic, np.uint8([128]), np.uint8([1])),
    "widening mul": (partial(lax.mul, out_dtype="int32"), np.uint8([200]), np.uint8([2])),
    "round": (lax.round, np.float16([0.5, 2.5])),
    "reduce_precision": (lambda x: lax.reduce_precision(x, 5, 10), floats([1e-6, -0.0])),
    "nextafter": (lax.nextafter, floats([0.0]), floats([-0.0])),
    "log1p": (lax.log1p, floats([1e-10])),
    "expm1": (lax.expm1, floats([1e-10])),
    "sign": (lax.sign, np.float16([NAN, -0.0])),
    "atan2": (lax.atan2, floats([-0.0, NAN]), floats([-1, 0])),
    "cbrt": (lax.cbrt, floats([1e36, -0.0])),
    "erf_inv": (lax.erf_inv, floats([0.9999, 1])),
    "zeta": (lax.zeta, doubles([2, 20]), doubles([1, 10])),
    "erfc": (lax.erfc, floats([5])),
    "logistic": (lax.logistic, floats([-18])),
    "cumlogsumexp": (lax.cumlogsumexp, floats([800, 800])),
    "sin": (lax.sin, doubles([-3 * np.pi] * 4)),
    "bessel_i0e": (lax.bessel_i0e, doubles([1])),
    "digamma": (lax.digamma, floats([-1000.5])),
    "polygamma": (lax.polygamma, floats([1]), floats([-2.5])),
    "igamma": (lax.igamma, floats([0.1, 200]), floats([1, 200])),
    "betainc": (lax.betainc, floats([0.1]), floats([0.1]), floats([0.5])),
    "qr of a large matrix": (lambda x: lax.linalg.qr(x)[1][0], SQUARE * 1e32),
    "lu of a singular matrix": (lambda x: lax.linalg.lu(x)[0], floats([[0, 1], [0, 1]])),
    "gradient of prod": (
        jax.grad(lambda x: lax.reduce_prod(x, [1]) @ floats([1, 10])),
        floats([[2, 3], [5, 7]]),
    ),
    "gradient of cholesky": (jax.grad(lambda x: lax.linalg.cholesky(x).sum()), SQUARE),
    "gradient of matrix_power": (
        jax.grad(lambda x: jax.numpy.linalg.matrix_power(x, 3)[0, 1]),
        SQUARE + np.tri(2, dtype="float32"),
    ),
    "key": (lambda seed: jax.random.key_data(jax.random.key(seed)), np.int64([-1]).reshape(())),
    "tridiagonal_solve": (
        lax.linalg.tridiagonal_solve,
        floats([0, 1]),
        floats([1e-10, 1]),
        floats([1, 0]),
        floats([[1], [2]]),
    ),
    "one_hot": (lambda i: jax.nn.one_hot(i, 3), ints([-1])),
    "outer": (lambda x: jax.numpy.outer(x, x[0]), SQUARE),
    "copysign": (lambda x: jax.numpy.copysign(1, x), floats([-0.0])),
    "frexp": (lambda x: jax.numpy.frexp(x)[0], floats([3.4028235e38])),
    "searchsorted": (lambda x, v: jax.numpy.searchsorted(x, v), floats([1, 2]), floats([NAN])),
    "gammaln": (lambda x: jax.scipy.special.gammaln(x), floats([INF])),
    "ndtr": (lambda x: jax.scipy.special.ndtr(x), floats([-5.7])),
    "second derivative of softplus": (jax.grad(jax.grad(lambda x: jax.nn.softplus(x))), floats(-2579)),
    "gradient of qr": (
        jax.grad(lambda x: jax.numpy.matmul(*lax.linalg.qr(x))[0, 1]),
        floats([[2, 1, 0], [1, 3, 1], [4, 1, 5]]),
    ),
    "truncated_normal": (lambda k: jax.random.truncated_normal(k, 1, 2, (2,)), np.uint32([0, 7])),
    "fold_in": (lambda k: jax.random.key_data(jax.random.fold_in(k, 1)), np.uint32([0, 7])),
}


def on_onnx(fn: Callable[..., Any], args: list[np.ndarray], has_doubles: bool) -> np.ndarray:
    jax.clear_caches()
    model = to_onnx(fn, args, enable_double_precision=has_doubles)
    jax.clear_caches()
    session = onnxruntime.InferenceSession(model.SerializeToString())
    feed = {each.name: arg for each, arg in zip(session.get_inputs(), args, strict=True)}
    return session.run(None, feed)[0]


if __name__ == "__main__":
    onnxruntime.set_default_logger_severity(4)
    for name, (fn, *args) in CALLS.items():
        has_doubles = args[0].dtype.itemsize == 8
        with jax.enable_x64(has_doubles):
            try:
                answer = on_onnx(fn, args, has_doubles).tolist()
            except Exception as error:
                answer = f"refused ({type(error).__name__})"
            print(f"{name}: ONNX {answer}, XLA {jax.jit(fn)(*args).tolist()}")
