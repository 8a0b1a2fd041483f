"""Each definition of a special function agrees with SciPy's function, which the suite only falls back on."""

from functools import partial
from operator import attrgetter

import mpmath as mp
import numpy as np
import pytest
import scipy

from jax_conformance.harness.semantics.differences import by_differences
from jax_conformance.suites.lax.elementwise._points import fixed_inputs
from jax_conformance.suites.scipy._error import ROWS as ERROR_ROWS
from jax_conformance.suites.scipy.special import ROWS

POINTS = 3


@pytest.mark.parametrize("key", [key for key, row in ROWS.items() if row.definition])
def test_definition_against_scipy_in_every_region(key):
    row = ROWS[key]
    dtype = "complex128" if row.is_complex else "float64"
    by_scipy = row.scipy or partial(row.call, attrgetter(key.partition("/")[0])(scipy.special))
    exact = by_differences(row.definition, "complex128" if row.gives_complex else dtype, (), ())
    drawn = {name: points for name, points in row.regions.items() if callable(points)}
    compared = 0
    for name, build in fixed_inputs(drawn, dtype, POINTS, POINTS).items():
        args = build(None)
        with np.errstate(all="ignore"):
            ours, theirs = exact(args, 0)[()], by_scipy(*args)
            is_regular = (np.abs(theirs) > 1e-290) & np.isfinite(theirs)
        # SciPy itself cancels beside a root or a pole.
        rtol = 1e-2 if name.startswith("near") or name == "close" else 1e-9
        np.testing.assert_allclose(
            ours[is_regular], theirs[is_regular], rtol=rtol, atol=1e-15 * (rtol > 1e-9), err_msg=name
        )
        compared += is_regular.sum()
    assert compared >= POINTS


def test_the_derivatives_of_owens_t_against_its_integral():
    def integral(h, a):
        return mp.quad(lambda t: mp.exp(-h * h * (1 + t * t) / 2) / (1 + t * t), [0, a]) / (2 * mp.pi)

    args = [np.array([0.7]), np.array([-0.4])]
    right = by_differences(integral, "float32", (0, 1), (0, 1))(args, 2)
    for partial_derivative, slope in ERROR_ROWS["owens_t"].slopes(*args).items():
        np.testing.assert_allclose(slope, right[partial_derivative], rtol=1e-9)
