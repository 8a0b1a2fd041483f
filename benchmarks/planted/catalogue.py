"""Every change that can be planted, by name."""

from itertools import chain
from types import ModuleType

import cholesky_faults
import derivative_faults
import eigen_faults
import elementwise_faults
import fft_faults
import function_faults
import generator_faults
import huge_faults
import indexing_faults
import legal_differences
import lu_faults
import product_faults
import qr_faults
import reduction_faults
import sampler_faults
import sets
import solve_faults
import sorting_faults
import svd_faults
from planting import Change


def _changes_in(*modules: ModuleType) -> dict[str, Change]:
    return {
        each.name: each for module in modules for each in vars(module).values() if isinstance(each, Change)
    }


LINALG = _changes_in(cholesky_faults, lu_faults, qr_faults, eigen_faults, svd_faults, solve_faults)
RANDOM = _changes_in(generator_faults, sampler_faults)
LAX = _changes_in(
    elementwise_faults, product_faults, fft_faults, reduction_faults, sorting_faults, indexing_faults
)
DERIVATIVES = _changes_in(derivative_faults)
FUNCTIONS = _changes_in(function_faults)
LINALG_AND_RANDOM = LINALG | RANDOM
FAULTS = LINALG | RANDOM | LAX | DERIVATIVES | FUNCTIONS

SETS = {
    "first": sets.FIRST,
    "second": sets.SECOND,
    "third": sets.THIRD,
    "derivatives": tuple(DERIVATIVES),
    "functions": tuple(FUNCTIONS),
}
# A measurement goes set by set, so it would pass over a fault that is in none.
assert sorted(FAULTS) == sorted(chain(*SETS.values())), "each fault must be in exactly one set; see sets.py"

# Only the full tier can catch these, so they have a command of their own.
HUGE = _changes_in(huge_faults)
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
    "pow_slope_in_the_base_divides_the_value_by_the_base",
    "grouped_attention_deals_query_heads_in_turn",
    "cholesky_fails_with_nan_everywhere",
    "nan_has_the_other_sign",
)
