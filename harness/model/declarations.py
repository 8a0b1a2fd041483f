"""Grids of plain data, and their expansion into cases. Nothing is built or traced here."""

import hashlib
import inspect
import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.errors import HarnessError, suggestion
from jax_conformance.harness.model.quiet import quietly
from jax_conformance.harness.model.records import Harness

BUILT_IN_SUITES = ("lax", "linalg", "nn", "numpy", "programs", "random", "scipy")
SMOKE = "smoke"
TIERS = (SMOKE, "standard", "full")
# Cases that only `--exhaustive` selects; they belong to no tier.
EXHAUSTIVE = "exhaustive"
TIER_ORDER = (*TIERS, EXHAUSTIVE)
VARIANTS = (
    *("jit", "eager", "vmap", "vmap_each", "sharded", "export"),
    *("grad", "eager_grad", "vmap_grad", "grad_vmap", "sharded_grad", "own_grad"),
)
# These axes are fields of a `Case`. Any other is one of its `params`.
_FIELD_AXES = ("primitive", "dtype", "variant", "x64")
# The engine reads these axes. A declaration receives one only if it has a parameter of that name.
ENGINE_AXES = (*_FIELD_AXES, "layout", "vmap_only")
ID_CHARACTERS = re.compile(r"[A-Za-z0-9_.-]+")


@dataclass(frozen=True)
class Case:
    id: str
    suite: str
    primitive: str
    aspect: str
    dtype: str
    variant: str
    x64: bool
    params: Mapping[str, Any]
    tier: str
    declaration: "Declaration"
    # The case that a `Crossing` made it of. Only the first input is then sure to suit its variant.
    origin: "Case | None" = None

    def under(self, variant: str) -> "Case":
        case_id = self.id.removesuffix(self.variant) + variant
        return replace(self, id=case_id, variant=variant, tier="full", origin=self)

    def harness(self) -> Harness:
        fields = {name: getattr(self, name) for name in _FIELD_AXES}
        values = {**fields, **self.params}
        named, takes_any = _parameters(self.declaration.build)
        chosen = [name for name in values if name in named or (takes_any and name not in ENGINE_AXES)]
        with quietly():
            harness = self.declaration.build(**{name: values[name] for name in chosen})
        if not self.origin:
            return harness
        return replace(harness, inputs=dict([next(iter(harness.inputs.items()))]))


def _parameters(build: Callable[..., Harness]) -> tuple[dict[str, inspect.Parameter], bool]:
    """Those that it names, and whether it takes any other."""
    every = inspect.signature(build).parameters
    named = {name: each for name, each in every.items() if each.kind != each.VAR_KEYWORD}
    return named, len(named) < len(every)


@dataclass(frozen=True)
class Grid:
    tier: str
    axes: Mapping[str, Sequence[Any]]
    # Further variants, made of each case as a `Crossing` makes them.
    crossed: Sequence[str] = ()


def grid(*, tier: str = "standard", **axes: Sequence[Any]) -> Grid:
    """The product of the named axes. `dtype` is needed; `variant` is ["jit"] unless given."""
    if tier not in TIER_ORDER:
        raise HarnessError(f"unknown tier {tier!r}{suggestion(tier, TIER_ORDER)}")
    if "dtype" not in axes:
        raise HarnessError("a grid needs a `dtype` axis")
    for name, values in axes.items():
        if isinstance(values, str) or not isinstance(values, Sequence) or not values:
            raise HarnessError(f"axis {name!r} must be a list of values, such as {name}=[{values!r}]")
    for dtype in axes["dtype"]:
        if not isinstance(dtype, str):
            raise HarnessError(f"give a dtype by its name, such as 'float32', not as {dtype!r}")
    for variant in axes.get("variant", ()):
        if variant not in VARIANTS:
            raise HarnessError(f"unknown variant {variant!r}{suggestion(variant, VARIANTS)}")
    return Grid(tier, {"variant": ["jit"], **axes})


def tiers_up_to(tier: str) -> tuple[str, ...]:
    """Those whose cases a run of this tier has."""
    return TIERS[: TIERS.index(tier) + 1]


def label(value: Any) -> str:
    """A parameter as case ids and limitations spell it: 8x9, true, none, 1e-05."""
    if isinstance(value, tuple):
        separator = "_" if any(isinstance(item, tuple) for item in value) else "x"
        return separator.join(map(label, value)) or "nil"
    if value is None or isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, int | float | str):
        raise HarnessError(f"{value!r} is not plain data; use numbers, names and tuples in a grid")
    return str(value).replace("+", "")


def size_of_label(text: Any) -> float:
    """Of a number or a shape, as `label` spells them; NaN for anything else."""
    return math.prod(map(int, text.split("x"))) if re.fullmatch(r"\d+(x\d+)*", str(text)) else math.nan


@dataclass(frozen=True, eq=False)
class Declaration:
    primitives: Sequence[str]
    aspect: str
    grids: Sequence[Grid]
    build: Callable[..., Harness]
    # The one that has it at its top level.
    module: str

    def cases(self, suite: str) -> Iterator[Case]:
        parameters, takes_any = _parameters(self.build)
        defaults = {name: p.default for name, p in parameters.items() if p.default is not p.empty}
        for each in self.grids:
            axes = {"primitive": self.primitives, **each.axes}
            unread = set() if takes_any else set(axes) - set(parameters) - set(ENGINE_AXES)
            unset = set(parameters) - set(axes) - set(defaults) - {"x64"}
            if unread or unset:
                raise HarnessError(f"{self.build.__name__} and its grid disagree on {sorted(unread | unset)}")
            for row in itertools.product(*axes.values()):
                case = self._case(suite, each.tier, dict(zip(axes, row, strict=True)), defaults)
                yield from (case, *map(case.under, each.crossed))

    def _case(self, suite: str, tier: str, row: dict[str, Any], defaults: Mapping[str, Any]) -> Case:
        has_64_bits = any(value in dtypes.NEEDS_X64 for value in row.values())
        x64 = row.pop("x64", has_64_bits)
        primitive, dtype, variant = row.pop("primitive"), row.pop("dtype"), row.pop("variant")
        # Defaults stay out of the id, so that a declaration can gain an axis and keep its ids.
        named = [
            f"{name}-{label(value)}"
            for name, value in sorted(row.items())
            if name not in defaults or label(value) != label(defaults[name])
        ]
        mode = "" if x64 == has_64_bits else "x64" if x64 else "x32"
        case_id = ".".join(filter(None, [suite, primitive, self.aspect, dtype, *named, mode, variant]))
        if not ID_CHARACTERS.fullmatch(case_id):
            raise HarnessError(f"case id {case_id!r} may hold only letters, digits, '_', '.' and '-'")
        params = {name: value for name, value in defaults.items() if name not in _FIELD_AXES} | row
        return Case(case_id, suite, primitive, self.aspect, dtype, variant, x64, params, tier, self)


def harnesses(
    primitive: str | Sequence[str], *grids: Grid, aspect: str = ""
) -> Callable[[Callable[..., Harness]], Declaration]:
    """Declares a harness for each primitive and each grid row. It registers nothing.

    `aspect` tells two declarations of one primitive apart. A grid's own `primitive` axis narrows it.
    """
    if not grids:
        raise HarnessError(f"harnesses({primitive!r}) needs at least one grid")
    primitives = [primitive] if isinstance(primitive, str) else primitive
    return lambda build: Declaration(primitives, aspect, grids, build, build.__module__)


def stable_hash(*words: object) -> int:
    """The same on every machine and in every process, unlike `hash`."""
    return int.from_bytes(hashlib.sha256("\n".join(map(str, words)).encode()).digest()[:16])
