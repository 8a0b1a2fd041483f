"""A row says how some functions are called, and the library that they copy gives the answer."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

from jax_conformance import grid
from jax_conformance.harness.model.declarations import Grid
from jax_conformance.suites._calls.arguments import ANY, EXTREME, Array, Named, Values

# The product of these values of these options.
Options = Mapping[str, Sequence[Any]]
Function = Callable[..., Any]

DTYPES = (
    *("float32", "int32", "complex64", "bool", "int8", "uint8", "int16", "uint32", "int64"),
    *("float16", "bfloat16", "float64"),
)
_KIND_OF = dict(zip(DTYPES, "ficbiuiuifff", strict=True))
# As the value of an option, the case's own dtype. For the library, OWN is widened and NARROW is not.
OWN, NARROW = Named("own", None), Named("narrow", None)


def each(**options: Sequence[Any]) -> list[Options]:
    """One option at a time."""
    return [{name: values} for name, values in options.items()]


def plainly(function: Function, /, *args: Any, **options: Any) -> Any:
    return function(*args, **options)


def on_a_list(function: Function, *args: Any, **options: Any) -> Any:
    return function(list(args), **options)


def positionally(function: Function, *args: Any, **options: Any) -> Any:
    """For options that have no keyword, or another one in JAX."""
    return function(*args, *options.values())


@dataclass(frozen=True)
class Row:
    # Exact results are equal. A normwise one may spread the error of its largest element over all.
    accuracy: Literal["exact", "elementwise", "rounded", "normwise"]
    # Separated by spaces. A name in brackets is another one for the function before it, and has one case.
    names: str
    # A string is the axes of an array of the case's dtype.
    args: Sequence[str | Array] = ()
    # The kinds of dtype that it takes, or else a list of them.
    kinds: str = "biufc"
    dtypes: Sequence[str] = ()
    # Each group is tried alone, under each transformation, and with each other group.
    options: Sequence[Options] = ()
    # Pairs of options that do not go together, such as "ddof correction".
    apart: Sequence[str] = ()
    # The values of options at which the result is not finite, and has no derivative.
    rough: Options = field(default_factory=dict)
    # The options of every call, where a case does not set them.
    base: Mapping[str, Any] = field(default_factory=dict)
    # `call(function, *args, **options)`, for JAX's function and for the library's.
    call: Function = plainly
    # In place of `call` for the library's, where JAX documents a difference.
    oracle: Function | None = None
    # `open_at(*args)` says where JAX promises nothing.
    open_at: Function | None = None
    values: Sequence[Values] = ANY
    module: str = "numpy"
    aspect: str = ""
    # The axes that may be empty, if not all. With None the sizes stay as they are.
    empty: str | None = "kmnpe"
    # The longest that the axis `n` gets.
    long: int = 131
    # Of the arguments that are differentiated. Zero is tried too, if it is inside and `seams` is not given.
    domain: tuple[float, float] = (-2, 2)
    # Further points at which it is smooth. Each has a value for the first arguments.
    seams: Sequence[tuple[float, ...]] | None = None
    # Why it has no derivative.
    no_slope: str = ""
    # Whether the result's shape depends on the values, so that it cannot be traced.
    is_eager: bool = False
    # Whether JAX makes floats of integers that the library keeps.
    to_float: bool = False
    # The dtype of integer results, where JAX does not take the library's. "own" is the case's.
    integers: str | None = None
    # Whether the second argument also has other dtypes than the first.
    is_mixed: bool = False
    # The options that some supported JAX lacks.
    newer: Sequence[str] = ()

    @property
    def arrays(self) -> list[Array]:
        return [Array(each) if isinstance(each, str) else each for each in self.args]

    @property
    def functions(self) -> list[str]:
        return [name for name in self.names.split() if "(" not in name]

    @property
    def aliases(self) -> list[str]:
        return [name.strip("()") for name in self.names.split() if "(" in name]

    @property
    def types(self) -> Sequence[str]:
        return self.dtypes or [dtype for dtype in DTYPES if _KIND_OF[dtype] in self.kinds]

    def why_not(self, transformation: str) -> str:
        """Empty if it applies."""
        if self.is_eager or not self.args:
            return "its shape depends on its values" if self.is_eager else "it takes no array"
        has_floats = "float32" in self.types and any(each.is_data for each in self.arrays)
        return "" if transformation == "vmap" else self.no_slope or "it takes no float" * (not has_floats)

    @property
    def broadcasts(self) -> bool:
        return self.empty is not None and [each.axes for each in self.arrays] == ["e", "e"]

    def grids(self) -> Iterator[Grid]:
        first, *others = self.types
        plain = partial(grid, primitive=self.functions, variant=["eager" if self.is_eager else "jit"])
        full = partial(plain, tier="full", dtype=[first])
        variants = [
            variant for name, variant in (("vmap", "vmap_each"), ("grad", "grad")) if not self.why_not(name)
        ]
        yield plain(dtype=[first], tier="full" if self.aspect or self.is_eager else "standard")
        yield replace(full(), crossed=variants[:1])
        yield full(primitive=[*self.functions, *self.aliases])
        yield full(dtype=[first, *others])
        groups = [
            {name: [getattr(x, "name", x) for x in values] for name, values in each.items()}
            for each in self.options
        ]
        for group in groups:
            smooth = {
                name: [x for x in each if x not in self.rough.get(name, ())] for name, each in group.items()
            }
            yield replace(full(**group), crossed=variants[:1])
            yield replace(full(**smooth), crossed=variants[1:])
            yield full(dtype=[each for each in self.types if each in (first, "int32")], **group)
        for one, another in itertools.combinations(groups, 2):
            names = one.keys() | another.keys()
            if one.keys().isdisjoint(another) and not any(names >= set(pair.split()) for pair in self.apart):
                yield full(**one, **another)
        if self.broadcasts:
            yield replace(full(sizes=["broadcast"]), crossed=variants[1:])
        if self.empty is not None and (
            letters := {x for each in self.arrays for x in each.axes if x.isalpha()}
        ):
            emptied = [f"{letter}0" for letter in sorted(letters & set(self.empty))]
            yield full(
                sizes=[*emptied, *(["ones"] if self.empty else []), *(["long"] * ("n" in letters))] or [""]
            )
        if self.is_mixed:
            pairs = [("float32", "int8"), ("int8", "uint8"), ("uint32", "int16"), ("float16", "bfloat16")]
            pairs += [("bool", "int8"), ("int32", "float16"), ("float32", "complex64")]
            yield from (full(dtype=[a], other=[b]) for a, b in pairs if {a, b} <= {first, *others})
        if not self.why_not("grad"):
            floats = [each for each in ("float32", "complex64") if each in self.types]
            yield replace(full(variant=["grad"]), crossed=["grad_vmap"])
            yield full(dtype=floats, variant=["grad"])


def _row(accuracy: Any, names: str, *args: str | Array, **fields: Any) -> Row:
    return Row(accuracy, names, args, **fields)


exact = partial(_row, "exact")
discrete = partial(exact, no_slope="its result is not a float")
elementwise = partial(_row, "elementwise", values=EXTREME)
rounded = partial(_row, "rounded")
normwise = partial(_row, "normwise")
