"""Every change that can be planted, by name."""

from types import ModuleType

import lax_faults
import legal_differences
import linalg_faults
import random_faults
import second_lax_faults
import second_linalg_faults
import second_random_faults
from planting import Change


def _changes_in(*modules: ModuleType) -> dict[str, Change]:
    return {
        each.name: each for module in modules for each in vars(module).values() if isinstance(each, Change)
    }


FIRST_SET = _changes_in(linalg_faults, random_faults, lax_faults)
SECOND_SET = _changes_in(second_linalg_faults, second_random_faults, second_lax_faults)
FAULTS = FIRST_SET | SECOND_SET
LEGAL = _changes_in(legal_differences)
