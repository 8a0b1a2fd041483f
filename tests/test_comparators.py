import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jax_conformance import Accumulated, Close, Exact, Residual, Ulp, at_most, dtypes, holds
from jax_conformance.harness.model.errors import HarnessError

EPS = 2.0**-23
COMPARATORS = [Exact(), Ulp(2), Accumulated(4), Residual(8), Close(atol=1e-7, rtol=1e-6)]


def passes(comparator, observed, expected, dtype="float32", **keywords):
    return comparator.measure("values", dtypes.cast(observed, dtype), expected, dtype, **keywords).ok


@pytest.mark.parametrize(
    ("comparator", "allowed"),
    [
        (Exact(), 0),
        (Ulp(2), 2),
        (Accumulated(4), 4),
        (Residual(8), 8),
        (Close(rtol=3 * EPS), 3),
        (Close(atol=EPS), 1),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_one_place_past_the_tolerance_fails(comparator, allowed, dtype):
    assert passes(comparator, [1, 1 + allowed * EPS], [1.0, 1.0], dtype)
    assert not passes(comparator, [1, 1 + (allowed + 1) * EPS], [1.0, 1.0], dtype)


@pytest.mark.parametrize("comparator", COMPARATORS)
@pytest.mark.parametrize("observed", [np.nan, np.inf, -np.inf, 1.0, 0.0])
@pytest.mark.parametrize("expected", [np.nan, np.inf, -np.inf, 1.0, 0.0])
def test_special_values_match_only_themselves(comparator, observed, expected):
    assert passes(comparator, [observed, 1], [expected, 1.0]) == (str(observed) == str(expected))


@pytest.mark.parametrize("comparator", COMPARATORS)
def test_an_imaginary_part_is_judged(comparator):
    assert not passes(comparator, [1 + 1.0001j], [1 + 1j], "complex64")
    assert not passes(comparator, [complex(1, np.nan)], [1 + 1j], "complex64")
    assert not passes(comparator, [1 + 1j], [complex(1, np.inf)], "complex64")


@pytest.mark.parametrize("comparator", COMPARATORS)
def test_integers_are_exact_even_past_the_precision_of_floats(comparator):
    assert not passes(comparator, [2**62 + 1], np.array([2**62]), "int64")


@pytest.mark.parametrize("comparator", COMPARATORS)
def test_subnormals_may_be_flushed_and_normal_values_may_not(comparator):
    assert passes(comparator, [0.0], [1e-39])
    assert isinstance(comparator, Close) or not passes(comparator, [0.0], [1e-36])


@pytest.mark.parametrize("comparator", [Exact(), Ulp(1)])
def test_the_sign_of_zero_counts(comparator):
    assert not passes(comparator, [0.0], [-0.0])
    assert passes(Exact(signed_zero=False), [0.0], [-0.0])


@given(st.floats(allow_nan=False), st.sampled_from(["float16", "float32", "float64"]))
def test_correct_rounding_is_half_an_ulp_overflow_included(value, dtype):
    assert passes(Ulp(0.5), [value], [value], dtype)


@pytest.mark.parametrize("dtype", dtypes.FLOAT)
def test_spacing_is_the_distance_to_the_next_value(dtype):
    values = dtypes.cast([1, 1.5, 2, 1000, dtypes.tiny(dtype)], dtype)
    following = np.nextafter(values, dtypes.cast(np.inf, dtype))
    np.testing.assert_array_equal(
        dtypes.spacing(dtypes.widen(values), dtype), dtypes.widen(following - values)
    )


def test_early_overflow_is_wrong():
    assert passes(Ulp(1), [np.inf], [dtypes.huge("float32")])
    assert not passes(Ulp(1), [np.inf], [3e38])


def test_accumulated_error_is_relative_to_the_terms_not_the_sum():
    assert passes(Accumulated(2), [1e-4], [0.0], scale=[1000.0])
    assert not passes(Accumulated(2), [1e-3], [0.0], scale=[1000.0])


def test_a_residual_over_axes_keeps_members_apart():
    observed, expected = [[1e6], [1.001]], [[1e6], [1.0]]
    assert passes(Residual(8), observed, expected)
    assert not passes(Residual(8, axes=(1,)), observed, expected)


@pytest.mark.parametrize("comparator", [Accumulated(100), Residual(100)])
def test_a_tolerance_that_passes_anything_is_refused(comparator):
    with pytest.raises(HarnessError):
        passes(comparator, [1.0], [1.0], "bfloat16")


def test_only_masked_elements_are_free():
    expected = np.ma.array([1.0, 2.0], mask=[False, True])
    assert passes(Exact(), [1, np.nan], expected)
    assert not passes(Exact(), [2, 2], expected)


def test_a_failure_says_where_and_what():
    measure = Ulp(1).measure("values", np.float32([[1, 2], [3, 5]]), [[1.0, 2], [3, 4]], "float32")
    assert measure.detail == "at [1, 1] observed 5.0, expected 4.0 (1 of 4 are off)"


def test_measures_let_no_nan_through():
    assert at_most("ratio", [1, 30], 30).ok
    assert not at_most("ratio", [1, 30.001], 30).ok
    assert not at_most("ratio", [1, np.nan], 30).ok
    assert holds("order", [True, False, False], "unsorted").detail.startswith("at [1] unsorted")
