"""Other right results of a factorisation or a solver. What a program returns must not depend on which."""

from collections.abc import Callable, Mapping

import numpy as np

from jax_conformance.harness.model import dtypes
from jax_conformance.harness.semantics.equations import right_results
from jax_conformance.harness.semantics.graph import Equation
from jax_conformance.harness.semantics.rule import Arrays

# As a share of an operand's largest element. They stand for a backward error, and one of the two breaks a tie
# between pivots the other way.
NUDGES = (2.0**-16, -(2.0**-16))
# Only a well-conditioned program moves its outputs by less than this share of their size.
MOST_MOVED = 2.0**-7


def _phases(like: np.ndarray, count: int) -> np.ndarray:
    """A row of unit factors, of which the first is not 1."""
    turns = np.append(0.4, np.random.default_rng(1).random(count))[:count]
    return np.exp(2j * np.pi * turns) if like.dtype.kind == "c" else np.where(turns < 0.5, -1.0, 1.0)


def _columns(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(vectors * _phases(vectors, vectors.shape[-1]))


def _rows(vectors: np.ndarray) -> np.ndarray:
    return _columns(vectors.conj().mT).conj().mT


# For each primitive, its results with the other choices that it is free to make.
SOLVERS: Mapping[str, Callable[..., Arrays]] = {
    "cholesky": lambda factor: [factor + np.triu(np.ones(factor.shape), 1)],
    "qr": lambda q, r, *order: [_columns(q), _rows(r), *order],
    "eigh": lambda v, w: [_columns(v), w],
    "svd": lambda s, *vectors: [s, _columns(vectors[0]), _rows(vectors[1])] if vectors else [s],
    **dict.fromkeys(("lu", "triangular_solve", "tridiagonal_solve"), lambda *results: results),
}


def other_results(equation: Equation, operands: Arrays, nudge: float) -> Arrays:
    rng = np.random.default_rng(0)
    nudged = [x + nudge * np.abs(x).max(initial=0) * rng.uniform(-1, 1, x.shape) for x in operands]
    return SOLVERS[equation.name](*right_results(equation, nudged))


def open_choice(equation: Equation, operands: Arrays, results: Arrays) -> str:
    """What a solver or a transform of these operands is free to choose, beyond signs and rounding."""
    if equation.name not in (*SOLVERS, "fft"):
        return ""
    if not all(np.isfinite(x).all() for x in operands):
        return "where a NaN spreads"
    if equation.name in SOLVERS:
        return "" if all(np.isfinite(x).all() for x in results) else "how a failure looks"
    if equation.params["fft_type"].name != "IRFFT":
        return ""
    spectrum = dtypes.widen(operands[0])
    again = np.fft.rfftn(results[0], axes=range(-len(equation.params["fft_lengths"]), 0))
    is_real = np.allclose(again, spectrum, rtol=0, atol=1e-9 * float(np.abs(spectrum).max(initial=0)))
    return "" if is_real else "which half of a spectrum counts"


def is_close(first: np.ndarray, second: np.ndarray) -> bool:
    if first.dtype.kind not in "fc":
        return first.tobytes() == second.tobytes()
    size = np.abs(first[np.isfinite(first)]).max(initial=0)
    return np.allclose(first, second, rtol=0, atol=float(MOST_MOVED * size), equal_nan=True)
