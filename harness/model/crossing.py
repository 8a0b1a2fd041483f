"""Crosses every function of a suite with JAX's transformations, in the full tier."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from jax_conformance.harness.model.declarations import EXHAUSTIVE, Case

# The variants that each one stands for. `grad` has both modes.
TRANSFORMATIONS = {"vmap": ("vmap_each",), "grad": ("grad", "grad_vmap")}
# A variant starts from a case of the first of these that the function has. Their sizes suit it best.
_STARTS_FROM = {"vmap_each": ("vmap", "jit"), "grad": ("vmap", "jit"), "grad_vmap": ("grad", "vmap", "jit")}


@dataclass(frozen=True, eq=False)
class Crossing:
    """At the top level of a suite, it gives each function the variants that it lacks."""

    # For a transformation: globs over the functions that cannot have it, separated by spaces, and why.
    left_out: Mapping[str, Mapping[str, str]]

    def why_not(self, function: str, variant: str) -> str:
        (key,) = (name for name, variants in TRANSFORMATIONS.items() if variant in variants)
        reasons = self.left_out.get(key, {}).items()
        found = (why for globs, why in reasons for glob in globs.split() if fnmatchcase(function, glob))
        return next(found, "")


def crossed(cases: Sequence[Case], crossings: Sequence[Crossing]) -> Iterator[Case]:
    by_function = defaultdict(list)
    for case in cases:
        if crossings and case.tier != EXHAUSTIVE:
            by_function[case.primitive].append(case)
    for function, own in by_function.items():
        declared = {case.variant for case in own}
        for variant, sources in _STARTS_FROM.items():
            if variant in declared or any(each.why_not(function, variant) for each in crossings):
                continue
            if starts := [case for case in own if case.variant in sources]:
                yield min(starts, key=lambda case: _unfitness(case, sources)).under(variant)


def _unfitness(case: Case, sources: Sequence[str]) -> tuple[object, ...]:
    is_plain = case.dtype == "float32" and case.params.get("vmap_only") is None
    return sources.index(case.variant), bool(case.aspect), not is_plain
