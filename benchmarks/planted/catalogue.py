"""Every change that can be planted, by name."""

from types import ModuleType

import derivative_faults
import function_faults
import lax_faults
import legal_differences
import linalg_faults
import random_faults
import second_lax_faults
import second_linalg_faults
import second_random_faults
import third_lax_faults
import third_linalg_faults
import third_random_faults
from planting import Change


def _changes_in(*modules: ModuleType) -> dict[str, Change]:
    return {
        each.name: each for module in modules for each in vars(module).values() if isinstance(each, Change)
    }


# Each set was written without sight of the cases, after the misses of the one before had been covered.
SETS = {
    "first": _changes_in(linalg_faults, random_faults, lax_faults),
    "second": _changes_in(second_linalg_faults, second_random_faults, second_lax_faults),
    "third": _changes_in(third_linalg_faults, third_random_faults, third_lax_faults),
    "derivatives": _changes_in(derivative_faults),
    "functions": _changes_in(function_faults),
}
FAULTS = {name: fault for each in SETS.values() for name, fault in each.items()}
LINALG_AND_RANDOM = _changes_in(
    *(linalg_faults, second_linalg_faults, third_linalg_faults),
    *(random_faults, second_random_faults, third_random_faults),
)
LEGAL = _changes_in(legal_differences)
# For CI: a fault of each kind that is soon caught, and two legal differences that have few cases.
QUICK = (
    "cholesky_loses_six_bits",
    "cholesky_hides_failure",
    "qr_by_cholesky_of_the_gram_matrix",
    "svd_cuts_off_at_an_absolute_threshold",
    "lu_wrong_in_large_batches",
    "triangular_solve_drops_one_option",
    "hessenberg_skips_a_nearly_reduced_column",
    "threefry_skips_the_remainder_of_a_block",
    "rbg_state_advances_half_as_far",
    "gamma_is_one_percent_too_large",
    "complex_abs_is_not_scaled",
    "top_k_prefers_the_later_tie",
    "sort_is_unstable_past_1024",
    "max_drops_a_nan_on_the_right",
    "cholesky_fails_with_nan_everywhere",
    "nan_has_the_other_sign",
)
