"""Inverts a function in mpmath's current precision."""

from typing import Any

import mpmath as mp

from jax_conformance.suites.scipy._rows import Function, only_if

MOST_STEPS = 16


def solved(function: Function, slope: Function, target: Any, start: float) -> Any:
    """Newton's method from SciPy's answer, in which each step doubles the digits."""
    x = mp.mpf(start)
    only_if(mp.isfinite(x))
    for _ in range(MOST_STEPS):
        step = (function(x) - target) / slope(x)
        x -= step
        if abs(step) <= mp.ldexp(abs(x), -mp.mp.prec // 2 - 8):
            return x
    raise ValueError("Newton's method did not converge")
