"""The functions of `jax.scipy` that are neither special functions nor distributions, against SciPy."""

from jax_conformance import Crossing
from jax_conformance.suites._calls.building import declared, left_out
from jax_conformance.suites.scipy import _rotations, _signals

ROWS = [*_signals.ROWS, *_rotations.ROWS]
FUNCTIONS = declared(ROWS, __name__)
_LEFT_OUT = {transformation: {"bernoulli": "it takes no array"} for transformation in ("vmap", "grad")}
CROSSING = [Crossing(left_out(ROWS)), Crossing(_LEFT_OUT)]
