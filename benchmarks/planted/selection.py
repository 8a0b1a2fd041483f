"""The cases that a planted change is tried on."""

from planting import Change

from jax_conformance.harness.model.catalogue import every_case
from jax_conformance.harness.model.declarations import Case, tiers_up_to

TIERS_TRIED = tiers_up_to("standard")


def cases_for(change: Change) -> list[Case]:
    """The smoke tier first, and within a tier the `jit` cases first."""
    chosen = [case for case in every_case() if case.primitive in change.only and case.tier in TIERS_TRIED]
    return sorted(chosen, key=lambda case: (TIERS_TRIED.index(case.tier), case.variant != "jit"))
