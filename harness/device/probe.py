"""Measures what arithmetic a device does. Operands are run-time arguments, so the host folds nothing."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from jax import lax

from jax_conformance.harness.device.backend import Backend
from jax_conformance.harness.device.call import Caller, Job
from jax_conformance.harness.device.supervisor import Died, Supervisor, step_limits
from jax_conformance.harness.device.worker import Worker
from jax_conformance.harness.model import dtypes, formats
from jax_conformance.harness.model.errors import HarnessError
from jax_conformance.harness.model.recordings import Call
from jax_conformance.harness.model.settings import Settings

FLOAT8 = ("float8_e4m3fn", "float8_e5m2")
# Large enough that a matrix unit takes the product.
MATMUL_ORDER = 256
Experiment = Callable[[Backend], str]


class _NoFinding(Exception):
    """The message stands in for the finding."""


def _compute(backend: Backend, fn: Callable[..., Any], *args: np.ndarray) -> np.ndarray:
    caller = Caller(backend, Job(fn))
    with caller.scope(x64=any(arg.dtype.name in dtypes.NEEDS_X64 for arg in args)):
        recordings = [caller.call(Call(args))]
        recordings += [caller.again(demands_same_bits=False)] if caller.repeat else []
    for each in recordings:
        if each.error:
            raise _NoFinding(f"refused: {each.error.message[:120]}")
        # An argument that changes as it is placed is what several experiments look for.
        if unsafe := [words for check, words in each.broken.items() if check != "inputs-unchanged"]:
            raise _NoFinding(f"not measured: {unsafe[0]}")
    if recordings[-1].outputs is not None:
        raise _NoFinding("not measured: a second call gave other bits")
    return np.asarray(recordings[0].outputs)


def _of_each_length(dtype: str, count: int = 64) -> np.ndarray:
    """Row k has random values of k + 2 significant bits. A pair of floats would hold any 1 + 2^-k."""
    places = np.arange(1, dtypes.finfo(dtype).nmant + 1)[:, None]
    odd = np.random.default_rng(0).integers(2**places, size=(places.size, count)) | 1
    return dtypes.cast(1 + odd * 2.0**-places, dtype)


def _significant_bits(sent: np.ndarray, received: np.ndarray) -> int:
    """Those of the last row before the first that changed."""
    changed = np.flatnonzero((sent != received).any(axis=1))
    return 1 + int(changed[0] if changed.size else len(sent))


def _dtype(dtype: str, backend: Backend) -> str:
    inexact = dtypes.is_inexact(dtype)
    if dtype == "bool":
        sent = np.array([True, False])
        received = _compute(backend, lax.bitwise_and, sent, np.ones_like(sent))
    else:
        sent = (
            _of_each_length(dtype) if inexact else np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
        )
        received = _compute(backend, lax.mul, sent, np.ones_like(sent))
    if received.dtype != sent.dtype:
        return f"narrowed to {received.dtype}"
    if np.array_equal(sent, received):
        return "works"
    if not inexact:
        return f"silently narrowed: {sent.tolist()} became {received.tolist()}"
    kept = f"{_significant_bits(sent, received)} of {len(sent) + 1} significant bits"
    if dtypes.real_of(dtype) == "float64" and np.array_equal(received, formats.as_pairs(sent)):
        return f"emulated by two float32 values: {kept}"
    return f"silently narrowed: {kept}"


def _range(dtype: str, backend: Backend) -> str:
    info = dtypes.finfo(dtype)
    exponents = np.arange(info.minexp, info.maxexp)
    sent = dtypes.cast(np.ldexp(1.0, exponents), dtype)
    kept = exponents[_compute(backend, lax.mul, sent, np.ones_like(sent)) == sent]
    like = ", as float32" if (kept.min(), kept.max()) == (-126, 127) else ""
    return "whole" if kept.size == exponents.size else f"2^{kept.min()} to 2^{kept.max() + 1}{like}"


def _kept_bits(product: Callable[..., Any], backend: Backend) -> int:
    sent = _of_each_length("float32", MATMUL_ORDER)
    square, identity = np.resize(sent, (MATMUL_ORDER,) * 2), np.eye(MATMUL_ORDER, dtype="float32")
    results = (_compute(backend, product, *operands) for operands in ((square, identity), (identity, square)))
    return min(_significant_bits(sent, result[: len(sent)]) for result in results)


def _matmul(precision: str, backend: Backend) -> str:
    bits = _kept_bits(partial(lax.dot, precision=lax.Precision(precision)), backend)
    like = {8: " (bfloat16)", 11: " (TF32 or float16)", 24: " (float32)"}.get(bits, "")
    return f"{bits} significant bits{like}"


def _by_convolution(lhs: Any, rhs: Any) -> Any:
    layout = ("NWC", "WIO", "NWC")
    return lax.conv_general_dilated(lhs[None], rhs[None], (1,), "VALID", dimension_numbers=layout)[0]


def _default_bits(worker: Worker) -> int | None:
    if worker.backend.product_bits or worker.settings.compile_only:
        return None
    worker.crash_log.mark("run")
    found = []
    for product in (lax.dot, _by_convolution):
        with suppress(_NoFinding):
            found.append(_kept_bits(product, worker.backend))
    worker.backend.product_bits = max(min(found), formats.LEAST_PRODUCT_BITS) if found else None
    return worker.backend.product_bits


def measure_products(supervisor: Supervisor) -> Settings:
    """Adds to its settings the bits that a default product keeps, unless the backend states them."""
    try:
        bits = supervisor.call(_default_bits, limits=step_limits(supervisor.settings.timeout))
    except (Died, HarnessError):
        # The cases of products will say what is wrong.
        bits = None
        supervisor.stop()
    supervisor.settings = replace(supervisor.settings, product_bits=bits)
    return supervisor.settings


def _subnormals(dtype: str, backend: Backend) -> str:
    tiny = dtypes.tiny(dtype)
    read, written = _compute(
        backend, lax.mul, dtypes.cast([tiny / 4, tiny], dtype), dtypes.cast([16, 0.25], dtype)
    )
    return f"arguments {'kept' if read else 'read as zero'}, results {'kept' if written else 'flushed'}"


def _multiply_add(dtype: str, backend: Backend) -> str:
    # (1 + eps)(1 - eps) - 1 is -eps² if the product is not rounded first, and 0 if it is.
    operands = (np.full(64, value, dtype) for value in (1 + dtypes.eps(dtype), 1 - dtypes.eps(dtype), -1))
    return "fused" if _compute(backend, lambda a, b, c: a * b + c, *operands).all() else "rounded twice"


def _to_int32(backend: Backend, values: list[float]) -> list[int]:
    return list(_compute(backend, lambda x: x.astype("int32"), np.array(values, "float32")).tolist())


def _float_to_int(backend: Backend) -> str:
    values = [0.5, 1.5, 2.5, 2.75, -0.5, -1.5, -2.5, -2.75]
    rules = {
        "toward zero": np.trunc(values),
        "to nearest, ties to even": np.rint(values),
        "to nearest, ties away from zero": np.trunc(values + np.copysign(0.5, values)),
        "down": np.floor(values),
        "up": np.ceil(values),
    }
    got = _to_int32(backend, values)
    return next((name for name, right in rules.items() if got == right.tolist()), f"{values} became {got}")


def _float_to_int_overflow(backend: Backend) -> str:
    high, low, nan = _to_int32(backend, [3e9, -3e9, np.nan])
    ends = "saturates" if (high, low) == (2**31 - 1, -(2**31)) else f"±3e9 became {high} and {low}"
    return f"{ends}; NaN becomes {nan}"


def _nan_in_sort(sign: float, backend: Backend) -> str:
    values = np.array([1, np.copysign(np.nan, sign), -np.inf, np.inf, 0], "float32")
    places = np.flatnonzero(np.isnan(_compute(backend, lax.sort, values))).tolist()
    return {(): "lost", (0,): "first", (4,): "last"}.get(tuple(places), "among the numbers")


def _nan_in(fn: Callable[[Any], Any], size: int, backend: Backend) -> str:
    values = np.arange(size, dtype="float32")
    values[size // 3] = np.nan
    return "propagates" if np.isnan(_compute(backend, fn, values)).any() else "ignored"


def experiments() -> Iterator[tuple[str, Experiment]]:
    for dtype in (*dtypes.ALL, *FLOAT8):
        yield f"dtype {dtype}", partial(_dtype, dtype)
    yield "float64 range", partial(_range, "float64")
    for precision in ("default", "high", "highest"):
        yield f"float32 matmul, {precision} precision", partial(_matmul, precision)
    for dtype in dtypes.FLOAT:
        yield f"{dtype} subnormals", partial(_subnormals, dtype)
    for dtype in ("float32", "float64"):
        yield f"{dtype} a * b + c", partial(_multiply_add, dtype)
    yield "float to int rounds", _float_to_int
    yield "float to int out of range", _float_to_int_overflow
    yield "NaN in sort", partial(_nan_in_sort, 1.0)
    yield "negative NaN in sort", partial(_nan_in_sort, -1.0)
    yield "NaN in max", partial(_nan_in, lambda x: lax.max(x, x[::-1]), 8)
    yield "NaN in top_k", partial(_nan_in, lambda x: lax.top_k(x, 1)[0], 8)
    for size in (8, 8192):
        yield f"NaN in reduce_max of {size}", partial(_nan_in, lambda x: x.max(), size)


def _attempt(worker: Worker, name: str) -> str:
    worker.crash_log.mark("run")
    try:
        return dict(experiments())[name](worker.backend)
    except _NoFinding as reason:
        return str(reason)


def probe(settings: Settings) -> Iterator[tuple[str, str]]:
    """Each experiment's name and finding. One that kills its process costs only its own line."""
    with Supervisor(settings) as supervisor:
        for name, _ in experiments():
            try:
                yield name, supervisor.call(_attempt, name, limits=step_limits(settings.timeout))
            except (Died, HarnessError) as error:
                yield name, str(error)
