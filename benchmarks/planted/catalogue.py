"""Every change that can be planted, by name."""

from types import ModuleType

import lax_faults
import legal_differences
import linalg_faults
import random_faults
from planting import Change


def _changes_in(*modules: ModuleType) -> dict[str, Change]:
    return {
        each.name: each for module in modules for each in vars(module).values() if isinstance(each, Change)
    }


FAULTS = _changes_in(linalg_faults, random_faults, lax_faults)
LEGAL = _changes_in(legal_differences)
