"""Applies a primitive's rule to one equation."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import jax
import numpy as np
from jax.extend import core

from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.errors import HarnessError, one_line
from jax_conformance.harness.semantics.graph import Equation, Graph, Value, graph_of
from jax_conformance.harness.semantics.interpreter import Interpreter
from jax_conformance.harness.semantics.registry import oracle_for
from jax_conformance.harness.semantics.rule import Arrays, Combiner, Oracle, Unjudged, listed

# Params that hold a jaxpr, and those that hold its constants where it is not closed.
_CONSTANTS_OF = {
    "update_jaxpr": "update_consts",
    "select_jaxpr": "select_consts",
    "scatter_jaxpr": "scatter_consts",
    "jaxpr": "consts",
}
_oracles: WeakKeyDictionary[Equation, Oracle] = WeakKeyDictionary()


@contextmanager
def applying_rule(equation: Equation) -> Iterator[None]:
    """A rule that fails, as a user's may, says nothing about the device."""
    try:
        if equation.partitionable == jax.threefry_partitionable.value:
            yield
        else:
            with jax.threefry_partitionable(equation.partitionable):
                yield
    except (Unjudged, MemoryError):
        raise
    except Exception as error:
        raise Unjudged(f"the rule of {equation.name} failed: {one_line(error)}") from error


def oracle_of(equation: Equation) -> Oracle:
    """Raises Unjudged if there is no rule."""
    if (oracle := _oracles.get(equation)) is None:
        params = dict(equation.params)
        for name, constants in _CONSTANTS_OF.items():
            if isinstance(params.get(name), core.Jaxpr | core.ClosedJaxpr):
                params[name] = _combiner(graph_of(params[name], consts=params.get(constants, ())))
        with applying_rule(equation):
            oracle = oracle_for(equation.name, *(v.dtype_name for v in equation.inputs), **params)
        _oracles[equation] = oracle
    return oracle


def _combiner(graph: Graph) -> Combiner:
    def elementwise(equation: Equation, operands: Arrays) -> Arrays:
        if equation.outputs[0].shape or any(each.bodies for each in graph.equations):
            raise Unjudged("its operator is not elementwise")
        return list(map(np.ma.getdata, _results(equation, np.broadcast_arrays(*operands))))

    def apply(*args: np.ndarray) -> Arrays:
        shape = np.broadcast_shapes(*map(np.shape, args))
        return [np.broadcast_to(each, shape) for each in Interpreter(elementwise).run(graph, args)]

    return Combiner(apply, tuple(equation.name for equation in graph.equations))


def widened(array: np.ndarray, value: Value) -> np.ndarray:
    """In more precision than the value has on the device."""
    is_double = value.dtype_name in ("float64", "complex128")
    return dtypes.extend(array) if is_double else dtypes.widen(array)


def _results(equation: Equation, operands: Arrays) -> Arrays:
    if not (reference := oracle_of(equation).reference):
        raise Unjudged(f"JAX leaves the values of {equation.name} to the device")
    return typed_results(equation, reference(*map(widened, map(np.asarray, operands), equation.inputs)))


def typed_results(equation: Equation, results: Any) -> Arrays:
    """What a reference returned, as one array for each output."""
    return [_typed(result, value) for result, value in zip(listed(results), equation.outputs, strict=True)]


def require_shapes(equation: Equation, results: Arrays) -> Arrays:
    if (shapes := [each.shape for each in results]) != [value.shape for value in equation.outputs]:
        raise HarnessError(f"it gave shapes {shapes} for {equation}")
    return results


def _typed(result: Any, value: Value) -> np.ndarray:
    array = np.asanyarray(result)
    is_wide = dtypes.is_inexact(value.dtype) and dtypes.kind(array.dtype) == dtypes.kind(value.dtype)
    return array if is_wide else array.astype(value.dtype, copy=False)


def right_results(equation: Equation, operands: Arrays) -> Arrays:
    """Unrounded, and masked where JAX leaves an element open."""
    with applying_rule(equation):
        return require_shapes(equation, _results(equation, operands))


def is_narrowing(equation: Equation) -> bool:
    """Whether it converts floats to floats that may not hold them."""
    if equation.name != "convert_element_type":
        return False
    old, new = equation.inputs[0].dtype, equation.outputs[0].dtype
    are_floats = dtypes.is_inexact(old) and dtypes.kind(old) == dtypes.kind(new)
    return are_floats and old != new and new.itemsize <= old.itemsize


def exact_step(equation: Equation, operands: Arrays) -> Arrays:
    return [x if type(x) is np.ndarray else np.ma.getdata(x) for x in right_results(equation, operands)]


def precise_step(equation: Equation, operands: Arrays) -> Arrays:
    """For a reference, whose conversions only say what it works in. One to float8 is part of its meaning."""
    if is_narrowing(equation) and equation.outputs[0].dtype.itemsize > 1:
        return [dtypes.widen(operands[0])]
    return exact_step(equation, operands)


def evaluate(graph: Graph, args: Sequence[np.ndarray]) -> Arrays:
    """Runs a program on the rules alone, on the host and in wider precision."""
    with np.errstate(all="ignore"):
        return Interpreter(exact_step).run(graph, args)
