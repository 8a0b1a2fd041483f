"""`jax.numpy` and `jax.numpy.fft`, against NumPy."""

from jax_conformance import Crossing
from jax_conformance.suites._calls.building import declared, left_out
from jax_conformance.suites.numpy import (
    _algebra,
    _creation,
    _elementwise,
    _indexing,
    _reductions,
    _selection,
    _shapes,
)

ROWS = [
    row
    for part in (_algebra, _creation, _elementwise, _indexing, _reductions, _selection, _shapes)
    for row in part.ROWS
]
FUNCTIONS = declared(ROWS, __name__)
CROSSING = Crossing(left_out(ROWS))
