"""A kernel or its reference as functions of plain arrays: its values, and its derivatives in each mode."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.tree_util import keystr

from jax_conformance.harness.device.survey import has_forward_mode
from jax_conformance.harness.judging.against.arguments import Structure, is_varied
from jax_conformance.harness.judging.cases.pointwise import varying
from jax_conformance.harness.judging.programs.spread import rms
from jax_conformance.harness.judging.programs.tracing import Traced, trace
from jax_conformance.harness.model import dtypes, formats, inputs
from jax_conformance.harness.model.errors import UsageError
from jax_conformance.harness.semantics.graph import Value
from jax_conformance.harness.semantics.leaves import is_array
from jax_conformance.harness.semantics.rule import Arrays

VALUES, FORWARD, REVERSE = "values", "forward", "reverse"


@dataclass(frozen=True)
class Input:
    arrays: Arrays
    # One for each varied array, and one for each floating output.
    tangents: Arrays = ()
    cotangents: Arrays = ()

    @classmethod
    def directed(
        cls,
        arrays: Arrays,
        structures: Mapping[int, Structure],
        outputs: Sequence[Value],
        rng: np.random.Generator,
        mean: float,
        scale: float,
    ) -> "Input":
        """Each tangent is as large as its argument's spread, so that none drowns the others."""

        def direction(like: Any, size: float, mean: float) -> np.ndarray:
            values = mean + inputs.normal.draw(rng, like.shape, like.dtype.name)
            return dtypes.widen(size * scale * values)

        def spread(x: np.ndarray) -> float:
            wide = dtypes.widen(x.flat[:4096])
            return rms(wide - wide[np.isfinite(wide)].mean()) or 1.0

        tangents = [
            each.projected(direction(arrays[i], spread(arrays[i]), 0), 0) for i, each in structures.items()
        ]
        cotangents = [direction(value, 1, mean) for value in outputs]
        types = [arrays[i].dtype for i in structures] + [value.dtype for value in outputs]
        typed = [formats.held(dtypes.cast(*pair)) for pair in zip(tangents + cotangents, types, strict=True)]
        return cls(arrays, typed[: len(tangents)], typed[len(tangents) :])

    def flat(self, modes: Sequence[str]) -> Arrays:
        return [
            *self.arrays,
            *(self.tangents if FORWARD in modes else ()),
            *(self.cotangents if REVERSE in modes else ()),
        ]


class Calling(NamedTuple):
    """What a script needs to call a kernel."""

    # The places of the arrays among the arguments' leaves, and of the varied ones among those.
    arrays: Sequence[int] = ()
    varied: Sequence[int] = ()
    # The places of the floating outputs.
    floats: Sequence[int] = ()
    is_platform: bool = True


@dataclass(frozen=True)
class Counterexample:
    """One of a mode's results on one input, with the error that each element may have."""

    input: Input
    mode: str
    result: int
    right: np.ndarray
    allowed: np.ndarray
    # Whether only the result's symmetric part counts.
    is_symmetric: bool
    words: str
    calling: Calling = field(default_factory=Calling)


@dataclass(frozen=True)
class Signature:
    """The arrays among a user's arguments. All else in them stays as it is."""

    args: Sequence[Any]

    @cached_property
    def places(self) -> list[int]:
        return [place for place, leaf in enumerate(jax.tree.leaves(self.args)) if is_array(leaf)]

    @cached_property
    def arrays(self) -> list[Any]:
        leaves = jax.tree.leaves(self.args)
        return [leaves[place] for place in self.places]

    @cached_property
    def varied(self) -> dict[int, str]:
        """The names of those that other values are tried in and derivatives are taken by, by their places."""
        paths = [path for path, _ in jax.tree.leaves_with_path(self.args)]
        return {
            i: f"args{keystr(paths[place])}"
            for i, (place, array) in enumerate(zip(self.places, self.arrays, strict=True))
            if jax.dtypes.issubdtype(array.dtype, np.inexact) and is_varied(np.asarray(array))
        }

    def outputs(self, fn: Callable[..., Any], *arrays: Any) -> dict[str, Any]:
        leaves, tree = jax.tree.flatten(self.args)
        for place, array in zip(self.places, arrays, strict=True):
            leaves[place] = array
        result = jax.tree.leaves_with_path(fn(*jax.tree.unflatten(tree, leaves)))
        return {f"output{keystr(path)}": leaf for path, leaf in result if is_array(leaf)}

    def names_of(self, fn: Callable[..., Any]) -> list[str]:
        names: list[str] = []
        jax.eval_shape(lambda *arrays: names.extend(self.outputs(fn, *arrays)), *self.arrays)
        return names

    def traced(
        self, fn: Callable[..., Any], modes: Sequence[str], given: Input, *, is_opaque: bool = False
    ) -> Traced:
        """Its arguments are `given.flat(modes)`."""
        args = [
            self.arrays,
            given.tangents if FORWARD in modes else [],
            given.cotangents if REVERSE in modes else [],
        ]
        return trace(self._in_modes(fn, modes), args, is_opaque=is_opaque)

    def has_mode(self, fn: Callable[..., Any], mode: str, given: Input) -> bool:
        try:
            return has_forward_mode(self.traced(fn, [mode], given, is_opaque=True).jaxpr)
        except UsageError:
            return False

    def _in_modes(self, fn: Callable[..., Any], modes: Sequence[str]) -> Callable[..., list[Any]]:
        """Of the arrays, their tangents and the cotangents: the values, then each mode's derivatives."""

        def floats(*arrays: Any) -> tuple[list[Any], list[Any]]:
            values = list(self.outputs(fn, *arrays).values())
            return [each for each in values if jax.dtypes.issubdtype(each.dtype, np.inexact)], values

        def program(arrays: Sequence[Any], tangents: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
            of_varied, point = varying(floats, arrays, list(self.varied)), [arrays[i] for i in self.varied]
            values, pushed, pulled = None, list[Any](), list[Any]()
            if FORWARD in modes:
                _, pushed, values = jax.jvp(of_varied, point, list(tangents), has_aux=True)
            if REVERSE in modes:
                primal, pull_back, values = jax.vjp(of_varied, *point, has_aux=True)
                pulled = pull_back([c.astype(p.dtype) for c, p in zip(cotangents, primal, strict=True)])
            return [*(values or floats(*arrays)[1]), *pushed, *pulled]

        return program
