"""Makes cases and harnesses of rows."""

import importlib
import inspect
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
from numpy.random import Generator

from jax_conformance import Comparator, Derivative, Exact, Harness, Requires, Spec, dtypes, inputs
from jax_conformance.harness.model.declarations import Declaration
from jax_conformance.harness.semantics.composites.conditioning import Conditioned
from jax_conformance.harness.semantics.composites.pointwise import FORMULA_GAIN
from jax_conformance.harness.semantics.registry import excess_of_program
from jax_conformance.suites._calls.arguments import ORDINARY, SIZES, Array, Drawing, Named, Values, spaced
from jax_conformance.suites._calls.rows import NARROW, OWN, Row

# In eps: a few primitives, each a few ULP off. A 16-bit type has fewer to spare, and its functions need none.
THRESHOLD, HALF_THRESHOLD = 16, 4


def promoted(first: str, second: str) -> str:
    """As JAX documents it: an integer never widens a float."""
    floats = [each for each in (first, second) if dtypes.is_inexact(each)]
    if len(floats) == 1 or first == second:
        return (floats or [first])[0]
    return _narrowed(np.promote_types(*("float32" if x in dtypes.HALF else x for x in (first, second))).name)


def _narrowed(dtype: str) -> str:
    return dtype.replace("int64", "int32")


def _inexact(dtype: str) -> str:
    return dtype if dtypes.is_inexact(dtype) else "float64" if dtype in dtypes.NEEDS_X64 else "float32"


def _resolved(module: str, name: str) -> Any:
    """None where the library has no such function, and the row's oracle stands in."""
    found: Any = importlib.import_module(module)
    for part in name.split("."):
        found = getattr(found, part, None)
    return found


@dataclass(frozen=True)
class _Call:
    row: Row
    name: str
    dtype: str
    # That of the second array, and the one that the two are promoted to.
    other: str
    sizes: Mapping[str, int]
    options: Mapping[str, Any]

    @cached_property
    def arrays(self) -> list[Array]:
        return [*self.row.arrays, *(each for each in self.options.values() if isinstance(each, Array))]

    @cached_property
    def common(self) -> str:
        return promoted(self.dtype, self.other)

    def draw(self, values: Values, rng: Generator) -> tuple[np.ndarray, ...]:
        def drawn(place: int, array: Array) -> np.ndarray:
            dtype = self.other if place == 1 else self.dtype
            return array.draw(Drawing(rng, array.shape(self.sizes), dtype, values(place), self.sizes))

        return tuple(drawn(*pair) for pair in enumerate(self.arrays))

    def _apply(self, call: Any, package: str, own: str, args: Sequence[Any]) -> Any:
        count = len(self.row.args)
        further = iter(args[count:])
        types = {id(OWN): own, id(NARROW): self.dtype}
        options = {
            name: next(further) if isinstance(x, Array) else types.get(id(x), getattr(x, "value", x))
            for name, x in self.options.items()
        }
        if "result" in options:
            # A case's id has a `dtype` already.
            options["dtype"] = options.pop("result")

        function = _resolved(f"{package}{self.row.module}", self.name)
        return call(function, *args[:count], **options)

    def on_device(self, *args: Any) -> Any:
        return jax.tree.leaves(self._apply(self.row.call, "jax.", self.dtype, args))

    def _by_library(self, args: Sequence[np.ndarray]) -> list[np.ndarray]:
        own = dtypes.widen(np.zeros((), self.dtype)).dtype.name
        results = self._apply(self.row.oracle or self.row.call, "", own, list(map(np.copy, args)))
        return list(map(np.asanyarray, jax.tree.leaves(results)))

    def _as(self, dtype: str, args: Sequence[np.ndarray]) -> list[np.ndarray]:
        """A float stays as it is, since it may have been moved by less than its type can hold."""
        return [
            (dtypes.widen(dtypes.cast(x, dtype)) if not dtypes.is_inexact(x.dtype) else x)
            if array.is_data
            else x
            for array, x in zip(self.arrays, args, strict=True)
        ]

    @cached_property
    def _sample(self) -> list[np.ndarray]:
        return list(map(dtypes.widen, self.draw(ORDINARY[0], np.random.default_rng(0))))

    @cached_property
    def _working(self) -> str:
        """NumPy would compute a function of small integers in float16."""
        if dtypes.is_inexact(self.common) or self.row.to_float:
            return _inexact(self.common)
        results = self._by_library(self._as(self.common, self._sample))
        return _inexact(self.common) if any(x.dtype.kind in "fc" for x in results) else self.common

    def promote(self, args: Sequence[np.ndarray]) -> list[np.ndarray]:
        return self._as(self._working, args)

    @cached_property
    def returns(self) -> list[Spec]:
        def dtype_of(right: np.ndarray) -> str:
            if right.dtype.kind in "fc":
                working = _inexact(
                    self._working if (stated := self.options.get("result", OWN)) is OWN else stated
                )
                return (dtypes.complex_of if right.dtype.kind == "c" else dtypes.real_of)(working)
            if self.row.integers and right.dtype.kind in "iu":
                return self.common if self.row.integers == "own" else self.row.integers
            return right.dtype.name if self.dtype in dtypes.NEEDS_X64 else _narrowed(right.dtype.name)

        return [Spec(dtype_of(each)) for each in self._by_library(self.promote(self._sample))]

    def reference(self, *args: np.ndarray) -> list[np.ndarray]:
        args = tuple(self.promote(args))
        results = [
            x if dtypes.is_inexact(spec.dtype) else x.astype(spec.dtype)
            for x, spec in zip(self._by_library(args), self.returns, strict=True)
        ]
        if not self.row.open_at:
            return results
        return [np.ma.array(x, mask=np.broadcast_to(self.row.open_at(*args), x.shape)) for x in results]

    def tolerance(self) -> Comparator:
        floats = [spec.dtype for spec in self.returns if dtypes.is_inexact(spec.dtype)]
        if self.row.accuracy == "exact" or not floats:
            return Exact(signed_zero=False)
        dtype = max(floats, key=dtypes.eps)
        # In double precision the library errs as much as the device may.
        own = HALF_THRESHOLD if dtype in dtypes.HALF else THRESHOLD * (2 if dtype in dtypes.NEEDS_X64 else 1)
        return Conditioned(
            min(own + FORMULA_GAIN * excess_of_program() / dtypes.eps(dtype), 0.49 / dtypes.eps(dtype)),
            axes=None if self.row.accuracy == "normwise" else (),
            promote=self.promote,
            exact=tuple(
                place for place, array in enumerate(self.arrays) if not (array.is_data or array.is_rounded)
            ),
            is_elementwise=self.row.accuracy == "elementwise",
        )

    def drawn_inputs(self, variant: str) -> inputs.Inputs:
        row = self.row
        smooth: Values = partial(spaced, *row.domain)
        if "grad" not in variant:
            # On a coarse grid, a threshold is met or missed in any precision.
            chosen = [smooth, *row.values] if ORDINARY[0] in row.values else row.values
            fitting = [each for each in chosen if each(0).fits(self.dtype) and each(1).fits(self.other)]
            if variant == "vmap_each" and row.accuracy == "exact":
                # It has only the first input, and an option of a search or a set shows only at ties.
                fitting.sort(key=lambda each: each(0).name not in ("quarters", "with_ties"))
            return {each(0).name: partial(self.draw, each) for each in fitting}

        def at_seams(points: Sequence[tuple[float | None, ...]], rng: Generator) -> tuple[np.ndarray, ...]:
            args = self.draw(smooth, rng)
            for place, point in enumerate(points):
                for arg, value in zip(args, point, strict=False):
                    if value is not None:
                        arg.flat[place] = value
            return args

        found = {name: partial(self.draw, smooth) for name in ("spaced", "spaced#2")}
        if self.name.startswith("nan"):
            found["with_nan"] = partial(at_seams, [(None,), (np.nan,)])
        if row.seams is None and row.domain[0] < 0 < row.domain[1]:
            plain = [place for place, array in enumerate(self.arrays) if array.draw is Drawing.values]
            return found | {f"zero#{i + 1}": partial(at_seams, [(*[None] * i, 0)]) for i in plain}
        return found | ({"seams": partial(at_seams, row.seams)} if row.seams else {})

    def requirement(self) -> Requires:
        """An older JAX may lack the function, or one of its keywords."""
        path = f"jax.{self.row.module}.{self.name}"
        if (function := _resolved(f"jax.{self.row.module}", self.name)) is None:
            return Requires(api=path)
        newer = sorted(set(self.options) & set(self.row.newer))
        missing = [name for name in newer if name not in inspect.signature(function).parameters]
        return Requires(api=f"{path}.{missing[0]}" if missing else None)


def _harness(
    row: Row, primitive: str, dtype: str, variant: str, sizes: str = "", other: str = "", **labels: Any
) -> Harness:
    values = {
        (name, x.name): x
        for options in row.options
        for name, each in options.items()
        for x in each
        if isinstance(x, Array | Named)
    }
    options = {**row.base, **{name: values.get((name, label), label) for name, label in labels.items()}}
    if sizes == "broadcast":
        first, second = row.arrays
        row, sizes = replace(row, args=[replace(first, axes="k1n"), replace(second, axes="m1")]), ""
    changed = {"": {}, "ones": dict.fromkeys(SIZES, 1), "long": {"n": row.long}}.get(sizes, {sizes[:1]: 0})
    call = _Call(row, primitive, dtype, other or dtype, SIZES | changed, options)
    if (requires := call.requirement()).api:
        return Harness(call.on_device, call.drawn_inputs(variant), call.reference, requires=requires)
    varied = [place for place, array in enumerate(call.arrays) if array.is_data]
    return Harness(
        fn=call.on_device,
        inputs=call.drawn_inputs(variant),
        reference=call.reference,
        tolerance=call.tolerance(),
        returns=call.returns,
        derivative=Derivative(wrt=tuple(varied)),
        # The default precision of a product is the `lax` suite's concern.
        context=lambda backend: jax.default_matmul_precision("highest"),
    )


def declared(rows: Iterable[Row], module: str) -> list[Declaration]:
    return [
        Declaration(
            [*row.functions, *row.aliases], row.aspect, list(row.grids()), partial(_harness, row), module
        )
        for row in rows
    ]


def left_out(rows: Sequence[Row]) -> dict[str, dict[str, str]]:
    """For a `Crossing`: the functions none of whose rows takes a transformation, and why."""
    found: dict[str, dict[str, str]] = defaultdict(dict)
    for transformation in ("vmap", "grad"):
        for row in rows:
            found[transformation] |= dict.fromkeys(row.aliases, "another name for a function that has it")
            if not row.aspect and (reason := row.why_not(transformation)):
                found[transformation] |= dict.fromkeys(row.functions, reason)
    return found
