"""The functions of `jax.scipy` that are neither special functions nor distributions, against SciPy."""

from jax_conformance import Crossing
from jax_conformance.suites._calls.building import declared, left_out
from jax_conformance.suites.scipy import _rotations, _signals

ROWS = [*_signals.ROWS, *_rotations.ROWS]
FUNCTIONS = declared(ROWS, __name__)
_LEFT_OUT = {
    "vmap": {"bernoulli": "it takes no array"},
    "grad": {"bernoulli": "it takes no array", "t.pdf": "it is the exponential of a function that has it"},
}
CROSSING = [
    Crossing(left_out(ROWS)),
    Crossing(_LEFT_OUT),
]
