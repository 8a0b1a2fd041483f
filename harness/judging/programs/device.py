"""Runs one equation, a part of a program or all of it on a backend, from and to arrays on the host."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
from jax.extend import core
from jax.sharding import NamedSharding, PartitionSpec

from jax_conformance.harness.device.backend import Backend
from jax_conformance.harness.judging.oracle import signature_faults
from jax_conformance.harness.judging.programs.tracing import Traced, brief
from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.errors import type_names
from jax_conformance.harness.model.observations import Failure
from jax_conformance.harness.model.records import Spec
from jax_conformance.harness.semantics import keys
from jax_conformance.harness.semantics.graph import Equation, Graph, Value
from jax_conformance.harness.semantics.rule import Arrays

WHOLE = "the whole program"


class DeviceFailure(Exception):
    """The device gave no answer, or one of the wrong shape or dtype."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


@dataclass
class Device:
    """Each call has a label that is the same in every process, so that a death can be remembered."""

    backend: Backend
    traced: Traced
    # Told the stage and the label before each step that could kill the process, and "judge" after it.
    on_stage: Callable[[str, str], None] = lambda stage, label: None
    # What each label did to an earlier process.
    deaths: Mapping[str, Failure] = field(default_factory=dict)
    # Compiled equations, by signature. They may be shared between programs.
    executables: dict[Hashable, Callable[..., Any]] = field(default_factory=dict)

    @cached_property
    def numbers(self) -> Mapping[Equation, int]:
        return {equation: number for number, equation in enumerate(self.traced.graph.walk(), 1)}

    def step(self, equation: Equation, operands: Arrays) -> Arrays:
        """Constants are passed at run time too, so that the compiler has nothing to rewrite."""
        # Its operands are not sharded here, so neither is its result.
        unsharded = {name: None for name in ("sharding", "out_sharding") if name in equation.params}
        key = self.traced.mesh, signature(equation)
        fn = partial(bind, replace(equation, params={**equation.params, **unsharded}))
        return self._call(str(equation), fn, operands, equation.inputs, equation.outputs, key=key)

    def part(self, graph: Graph, args: Arrays) -> Arrays:
        mesh, fn = self.traced.mesh, partial(_rebuilt, graph)
        shardings = [NamedSharding(mesh, PartitionSpec(*each.spec)) for each in graph.inputs] if mesh else []
        return self._call(self.label_of(graph), fn, args, graph.inputs, graph.outputs, shardings=shardings)

    def label_of(self, part: Graph) -> str:
        return f"equations {', '.join(str(self.numbers[equation]) for equation in part.equations)}"

    def whole(self) -> Arrays:
        """As the user would compile it, with its calls and its effects."""
        traced, graph = self.traced, self.traced.graph
        fn = core.jaxpr_as_fun(traced.jaxpr)
        return self._call(WHOLE, fn, traced.args, graph.inputs, graph.outputs, shardings=traced.shardings)

    def _call(
        self,
        label: str,
        fn: Callable[..., Any],
        args: Arrays,
        inputs: Sequence[Value],
        outputs: Sequence[Value],
        *,
        key: Hashable = None,
        shardings: Sequence[NamedSharding | None] = (),
    ) -> Arrays:
        if label in self.deaths:
            raise DeviceFailure(self.deaths[label])
        mesh = self.traced.mesh
        anywhere = NamedSharding(mesh, PartitionSpec()) if mesh else self.backend.devices[0]
        places = [each or anywhere for each in shardings or [None] * len(args)]
        arrays = [keys.unwrap(dtypes.cast(arg, value.dtype)) for arg, value in zip(args, inputs, strict=True)]
        try:
            self.on_stage(stage := "compile", label)
            with self.backend.scope(mesh):
                placed = list(map(self.backend.put, arrays, places))
                executable = self.executables.get(key) or self.backend.compile(_on_words(fn, inputs), placed)
                if key:
                    self.executables[key] = executable
                self.on_stage(stage := "run", label)
                results = list(map(np.array, jax.tree.leaves(self.backend.run(executable, placed))))
        except Exception as error:
            types = type_names(error)
            raise DeviceFailure(Failure("error", stage, brief(error), types=types)) from error
        finally:
            self.on_stage("judge", label)
        return _typed(results, outputs)


def signature(equation: Equation) -> Hashable:
    """Equal for equations that compile to one program."""
    types = tuple((value.shape, value.dtype) for value in equation.inputs)
    key = equation.primitive, tuple(equation.params.items()), types, equation.partitionable
    try:
        hash(key)
    except TypeError:
        return equation
    return key


def bind(equation: Equation, *operands: Any) -> list[Any]:
    params = equation.primitive.get_bind_params(dict(equation.params))
    with jax.threefry_partitionable(equation.partitionable):
        results = equation.primitive.bind(*operands, **params)
    return list(results) if equation.primitive.multiple_results else [results]


def _rebuilt(graph: Graph, *args: Any) -> list[Any]:
    held = dict(zip(graph.inputs, args, strict=True))

    def read(value: Value) -> Any:
        return held[value] if value.constant is None else _from_words(keys.unwrap(value.constant), value)

    for equation in graph.equations:
        held.update(zip(equation.outputs, bind(equation, *map(read, equation.inputs)), strict=True))
    return list(map(read, graph.outputs))


def _from_words(array: Any, value: Value) -> Any:
    impl = keys.impl_of(value.dtype)
    return jax.random.wrap_key_data(array, impl=impl) if impl else array


def _on_words(fn: Callable[..., Any], inputs: Sequence[Value]) -> Callable[..., list[Any]]:
    """Backends take and give plain arrays, so keys travel as their words."""

    def plain(result: Any) -> Any:
        is_key = jax.dtypes.issubdtype(jax.typeof(result).dtype, jax.dtypes.prng_key)
        return jax.random.key_data(result) if is_key else result

    return lambda *args: list(map(plain, fn(*map(_from_words, args, inputs))))


def _typed(results: Arrays, outputs: Sequence[Value]) -> Arrays:
    specs = [
        Spec("uint32", value.shape + value.dtype[0].shape)
        if keys.impl_of(value.dtype)
        else Spec(value.dtype, value.shape)  # type: ignore[arg-type]
        for value in outputs
    ]
    for fault in signature_faults(results, specs):
        raise DeviceFailure(Failure("wrong", "judge", fault.detail, measure=fault))
    return [
        keys.wrap(result, impl) if (impl := keys.impl_of(value.dtype)) else result
        for result, value in zip(results, outputs, strict=True)
    ]
