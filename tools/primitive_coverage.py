"""Writes docs/coverage.md: for each primitive that `jax.lax` exports, cases whose traced program has it.

Run `python -m tools.primitive_coverage` from the repository's root, under the newest JAX.
"""

import re
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive, jaxprs_in_params

from jax_conformance import Backend
from jax_conformance.harness.judging.cases.judge import as_declared
from jax_conformance.harness.judging.cases.subject import Subject
from jax_conformance.harness.judging.cases.variants import Variant
from jax_conformance.harness.model.catalogue import every_case
from jax_conformance.harness.model.declarations import TIER_ORDER, Case

PAGE = Path(__file__).parent.parent / "docs" / "coverage.md"
# How many cases of one name are traced before the search moves on.
ATTEMPTS = 12
LEFT_OUT = {
    "after_all": "It joins tokens, which order side effects and hold no value.",
    "create_token": "It makes a token, which holds no value.",
    "dce_sink": "It keeps its operand from being removed as dead code, and has no result.",
    "stage": "It hands a value to the current trace, and leaves nothing in the program.",
}
INTRODUCTION = """\
# Coverage of `jax.lax`

This page lists every primitive that `jax.lax` or `jax.lax.linalg` exports, without the `_p` of its name.
A primitive counts as covered only if it appears in the traced program of some case, whatever that case is
named. To run such a case, pass the second column to `--only`. Other cases may use the primitive too.
An older JAX lacks some of these primitives, and their cases are then skipped.

`python -m tools.primitive_coverage` generates this page. `tests/test_lax_coverage.py` traces the cases again,
and fails if the page is out of date.
"""


def exported() -> dict[str, Primitive]:
    modules = {"": jax.lax, "linalg.": jax.lax.linalg}
    return {
        prefix + name.removesuffix("_p"): value
        for prefix, module in modules.items()
        for name, value in vars(module).items()
        if isinstance(value, Primitive)
    }


def _primitives_in(jaxpr: Any) -> Iterator[Primitive]:
    for equation in jaxpr.eqns:
        yield equation.primitive
        for inner in jaxprs_in_params(equation.params):
            yield from _primitives_in(inner)


@cache
def _cases_by_name() -> dict[str, dict[str, Case]]:
    """Smoke cases come first."""
    found: dict[str, dict[str, Case]] = {}
    for case in sorted(every_case(), key=lambda case: TIER_ORDER.index(case.tier)):
        found.setdefault(case.primitive, {})[case.id] = case
    return found


@cache
def _traced(name: str, case_id: str) -> frozenset[Primitive]:
    """Nothing, for a case that this JAX cannot trace, or whose arguments are invalid."""
    case, backend = _cases_by_name()[name][case_id], Backend("cpu")
    harness = case.harness()
    if harness.raises:
        return frozenset()
    with ExitStack() as stack, np.errstate(all="ignore"):
        variant = Variant.of(Subject(case, harness, list(harness.inputs), seed=0))
        job = variant.job(backend)
        stack.enter_context(backend.scope(job.mesh))
        stack.enter_context(as_declared(variant.subject, backend))
        args = next(variant.calls()).args
        try:
            return frozenset(_primitives_in(jax.make_jaxpr(job.fn)(*args).jaxpr))
        except (AttributeError, NotImplementedError, OverflowError, TypeError, ValueError):
            return frozenset()


def reaches(name: str, primitive: Primitive, attempts: int = ATTEMPTS) -> bool:
    """Whether one of the first cases that `--only=name` selects has the primitive in its program."""
    return any(
        primitive in _traced(name, case_id) for case_id in list(_cases_by_name().get(name, ()))[:attempts]
    )


def _name_that_reaches(label: str, primitive: Primitive) -> str:
    """Tries the names that are most like the primitive's first."""
    own = label.removeprefix("linalg.")
    names = sorted(
        _cases_by_name(), key=lambda name: (name != own, name not in own and own not in name, name)
    )
    for name in names:
        if reaches(name, primitive, ATTEMPTS if name in own or own in name else 1):
            return name
    raise SystemExit(f"no case reaches {label}; declare one, or give the reason in LEFT_OUT")


def render(covered: dict[str, str]) -> str:
    return "\n".join(
        [
            INTRODUCTION,
            "## Left out\n\n| Primitive | Reason |\n|---|---|",
            *(f"| `{label}` | {reason} |" for label, reason in sorted(LEFT_OUT.items())),
            "\n## Covered\n\n| Primitive | Name for `--only` |\n|---|---|",
            *(f"| `{label}` | `{name}` |" for label, name in sorted(covered.items())),
            "",
        ]
    )


def covered_on_page() -> dict[str, str]:
    return dict(re.findall(r"^\| `(\S+)` \| `(\S+)` \|$", PAGE.read_text(encoding="utf-8"), re.MULTILINE))


def main() -> None:
    Backend("cpu")
    covered = {
        label: _name_that_reaches(label, each) for label, each in exported().items() if label not in LEFT_OUT
    }
    PAGE.write_text(render(covered), encoding="utf-8")


if __name__ == "__main__":
    main()
