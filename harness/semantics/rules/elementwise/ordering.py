"""Comparisons, and the operations that choose among their operands: min, max, clamp and select_n."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jax_conformance.harness.model.comparators import Exact
from jax_conformance.harness.semantics import keys
from jax_conformance.harness.semantics.rule import Rule, Rules
from jax_conformance.harness.semantics.rules.elementwise.bounds import Function, free
from jax_conformance.harness.semantics.rules.elementwise.integers import in_whole_bytes


def _same_key(x: np.ndarray, y: np.ndarray) -> Any:
    return (keys.unwrap(x) == keys.unwrap(y)).all(axis=-1)


def _total_rank(x: np.ndarray) -> np.ndarray:
    """Integers in IEEE 754's total order: -NaN, -inf, ..., -0, +0, ..., +inf, +NaN."""
    magnitude = np.asarray(np.abs(x), np.float64).view(np.int64)
    return np.where(np.signbit(x), ~magnitude, magnitude)


def _in_total_order(compare: Function) -> Mapping[str, Rule]:
    def of_floats(x: np.ndarray, y: np.ndarray) -> Any:
        first, second = _total_rank(x), _total_rank(y)
        # Payloads order two NaNs of one sign, and the host's widening may have changed them.
        by_payload = np.isnan(x) & np.isnan(y) & (np.signbit(x) == np.signbit(y)) & (first != second)
        return free(compare(first, second), by_payload)

    return {"biu": Rule(compare), "f": Rule(of_floats)}


def _extremum(choose: Function, of_zeros: Function) -> Mapping[str, Rule]:
    def of_floats(x: np.ndarray, y: np.ndarray) -> Any:
        """IEEE 754's maximum and minimum: a NaN wins, and -0 is below +0."""
        zeros = (x == 0) & (y == 0)
        return np.where(zeros, of_zeros(x, y), choose(x, y)) if zeros.any() else choose(x, y)

    def by_parts(x: np.ndarray, y: np.ndarray) -> Any:
        return free(choose(x, y), np.isnan(x) | np.isnan(y))

    return {"biu": Rule(choose), "f": Rule(of_floats), "c": Rule(by_parts, Exact(signed_zero=False))}


def _clamp(low: np.ndarray, x: np.ndarray, high: np.ndarray) -> Any:
    """JAX's formula and StableHLO's differ at a NaN bound, and for x < low where the bounds cross."""
    differ = np.isnan(low) | np.isnan(high) | ((x < low) & (high < low))
    return free(np.minimum(np.maximum(x, low), high), differ)


def _select_n(which: np.ndarray, *cases: np.ndarray) -> Any:
    if which.dtype == bool and len(cases) == 2:
        return np.where(which, cases[1], cases[0])
    which = in_whole_bytes(which)
    chosen = cases[0]
    for number, case in enumerate(cases[1:], 1):
        chosen = np.where(which >= number, case, chosen)
    # JAX leaves an index that is out of range to the implementation.
    return free(chosen, (which < 0) | (which >= len(cases)))


RULES: Rules = {
    "eq": {"biufc": Rule(np.equal), "k": Rule(_same_key)},
    "ne": {"biufc": Rule(np.not_equal), "k": Rule(lambda x, y: ~_same_key(x, y))},
    "lt": Rule(np.less),
    "le": Rule(np.less_equal),
    "gt": Rule(np.greater),
    "ge": Rule(np.greater_equal),
    "eq_to": _in_total_order(np.equal),
    "lt_to": _in_total_order(np.less),
    "le_to": _in_total_order(np.less_equal),
    # A sum of zeros is -0 only if both are.
    "max": _extremum(np.maximum, np.add),
    "min": _extremum(np.minimum, lambda x, y: -(-x - y)),
    "clamp": {"biuf": Rule(_clamp, Exact(signed_zero=False))},
    "select_n": Rule(_select_n),
}
