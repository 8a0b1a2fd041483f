"""Every change that can be planted, by name."""

from types import ModuleType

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
}
FAULTS = {name: fault for each in SETS.values() for name, fault in each.items()}
LEGAL = _changes_in(legal_differences)
