"""Traces a function, and evaluates its jaxpr again with peephole rewrites applied."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn, Literal
from jax.extend.core.primitives import convert_element_type_p

# Calls are inlined, as in a compiler. Custom derivatives go with them, so differentiate first.
_CALLS = {
    "jit": "jaxpr",
    "remat2": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
}
_KINDS = {
    "b": jnp.bool_,
    "i": jnp.signedinteger,
    "u": jnp.unsignedinteger,
    "f": jnp.floating,
    "c": jnp.complexfloating,
}
# With these, a constant index stays constant when JAX wraps a negative one.
_INTEGER_FOLDS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "lt": np.less,
    "select_n": lambda which, *cases: np.choose(which.astype(np.intp), cases, mode="clip"),
}


@dataclass(eq=False)
class Node:
    """A value of the program, with what a compiler knows about it."""

    aval: Any
    value: Any = None
    # Unknown for an argument, and for what a rewrite has made.
    producer: "Op | None" = None
    # Which of the producer's results it is.
    index: int = 0
    # A literal, or an array that the function closes over.
    embedded: bool = False
    # For an input of a body that is the same each time, the operand behind it.
    outer: "Node | None" = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.aval.shape

    @property
    def dtype(self) -> Any:
        return self.aval.dtype

    def is_a(self, kinds: str) -> bool:
        """Takes NumPy's letters for kinds of dtype. Keys and numbers of under 8 bits are of no kind."""
        if not any(jnp.issubdtype(self.dtype, _KINDS[kind]) for kind in kinds):
            return False
        return self.dtype == np.bool_ or jax.dtypes.itemsize_bits(self.dtype) >= 8

    def made_by(self, *names: str) -> "Op | None":
        op = self.producer
        return op if op and op.name in names and op.is_ordinary else None

    @cached_property
    def constant(self) -> np.ndarray | None:
        if self.outer:
            return self.outer.constant
        if not self.is_a("biufc"):
            return None
        if self.embedded:
            return np.asarray(self.value, self.dtype)
        return _folded(self.producer) if self.producer else None

    @cached_property
    def splat(self) -> Any:
        """The Python number that fills a constant, or None."""
        array = self.constant
        if array is None or not array.size or not (array == array.flat[0]).all():
            return None
        return array.flat[0].item()

    def number(self, value: Any) -> np.ndarray:
        """A scalar of this dtype. An integer that does not fit wraps."""
        with np.errstate(all="ignore"):
            if self.is_a("iu"):
                return np.asarray(int(value) % 2**64, np.uint64).astype(self.dtype)
            return np.asarray(value).astype(self.dtype)


@dataclass(eq=False)
class Op:
    """An equation, on operands whose producers are known."""

    equation: JaxprEqn
    operands: list[Node]
    # The equation's own, but for bodies in which a rewrite has fired.
    params: dict[str, Any]

    @property
    def name(self) -> str:
        return self.equation.primitive.name

    @property
    def shape(self) -> tuple[int, ...]:
        return self.equation.outvars[0].aval.shape

    @property
    def dtype(self) -> Any:
        return self.equation.outvars[0].aval.dtype

    @property
    def values(self) -> list[Any]:
        return [operand.value for operand in self.operands]

    @cached_property
    def is_ordinary(self) -> bool:
        """Rules need not think of effects, tokens or empty arrays, because they never meet them."""
        avals = [each.aval for each in (*self.operands, *self.equation.outvars)]
        return not self.equation.effects and all(_is_array(aval) and 0 not in aval.shape for aval in avals)

    def bind(self, *values: Any, **changes: Any) -> Any:
        """The same operation on other operands, or with other parameters."""
        primitive = self.equation.primitive
        return primitive.bind(*values, **primitive.get_bind_params(self.params | changes))

    def spread(self, value: Any) -> Any:
        """Gives a value the result's shape, which an operand that was dropped may have set."""
        return jnp.broadcast_to(value, self.shape)

    def results(self, values: Iterable[Any]) -> list[Node]:
        pairs = zip(self.equation.outvars, values, strict=True)
        return [Node(var.aval, value, self, i) for i, (var, value) in enumerate(pairs)]


# Gives what replaces the operation's result (a list, if it has several), or None to leave it alone.
Rule = Callable[[Op], Any]


@dataclass(frozen=True)
class Rewrite:
    name: str
    description: str
    # The primitives at which its pattern ends.
    roots: tuple[str, ...]
    rule: Rule
    # A function that it makes wrong, and arguments that show it.
    witness: Callable[..., Any]
    args: tuple[Any, ...]


def rewrites(roots: str, witness: Callable[..., Any], *args: Any) -> Callable[[Rule], Rewrite]:
    return lambda rule: Rewrite(
        rule.__name__, inspect.getdoc(rule) or "", tuple(roots.split()), rule, witness, args
    )


@dataclass
class Rewriter:
    """One pass. At each operation, the first rewrite that matches is applied."""

    active: Sequence[Rewrite]
    # One name for each time that a rewrite was applied, whether rightly or wrongly.
    fired: list[str] = field(default_factory=list)

    def call(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        jaxpr, shapes = jax.make_jaxpr(fn, return_shape=True)(*args, **kwargs)
        values = jax.tree.leaves((args, kwargs))
        return jax.tree.unflatten(jax.tree.structure(shapes), self._evaluate(jaxpr, [], *values))

    def _evaluate(self, jaxpr: Any, fixed: Sequence[Node], *values: Any) -> list[Any]:
        outputs = _walk(jaxpr, _inputs(jaxpr, fixed, values), self._step)
        return [_as_weak_as(aval, node.value) for aval, node in zip(jaxpr.out_avals, outputs, strict=True)]

    def _step(self, op: Op) -> list[Node]:
        op.params = op.params | self._bodies(op)
        for rewrite in self.active:
            if op.name in rewrite.roots and op.is_ordinary and (nodes := _attempt(rewrite, op)):
                self.fired.append(rewrite.name)
                return nodes
        values = op.bind(*op.values)
        return op.results(values if op.equation.primitive.multiple_results else [values])

    def _bodies(self, op: Op) -> dict[str, Any]:
        params, operands = op.params, op.operands
        match op.name:
            case "cond":
                return {"branches": tuple(self._body(each, operands[1:]) for each in params["branches"])}
            case "while":
                for_test, for_body, _ = while_operands(op)
                return {
                    "cond_jaxpr": self._body(params["cond_jaxpr"], for_test),
                    "body_jaxpr": self._body(params["body_jaxpr"], for_body),
                }
            case "scan":
                return {"jaxpr": self._body(params["jaxpr"], scan_operands(op)[0])}
            case "jit":
                return {"jaxpr": self._body(params["jaxpr"], operands)}
        return {}

    def _body(self, jaxpr: Any, fixed: Sequence[Node]) -> Any:
        if not all(map(_is_array, jaxpr.in_avals)):
            return jaxpr
        before = len(self.fired)
        changed = jax.make_jaxpr(partial(self._evaluate, jaxpr, fixed))(*jaxpr.in_avals)
        return changed if len(self.fired) > before else jaxpr


@dataclass(frozen=True)
class Outline:
    """A body as it was written, for a rule to look at. What it computes has no values."""

    inputs: list[Node]
    ops: list[Op]
    outputs: list[Node]


def outline(op: Op, body: str | int, fixed: Sequence[Node]) -> Outline:
    """`body` is a parameter's name or a branch's number. `fixed` is what its first inputs always are."""
    params = op.equation.params
    jaxpr = params["branches"][body] if isinstance(body, int) else params[body]
    inputs = _inputs(jaxpr, fixed, [None] * len(jaxpr.in_avals))
    ops = []

    def note(inner: Op) -> list[Node]:
        ops.append(inner)
        return inner.results([None] * len(inner.equation.outvars))

    return Outline(inputs, ops, _walk(jaxpr, inputs, note))


def while_operands(op: Op) -> tuple[list[Node], list[Node], list[Node]]:
    """The test's constants, the body's constants, and what is carried."""
    return _thirds(op.operands, op.params["cond_nconsts"], op.params["body_nconsts"])


def scan_operands(op: Op) -> tuple[list[Node], list[Node], list[Node]]:
    """The constants, what is carried, and what is scanned over."""
    if "num_consts" in op.params:
        return _thirds(op.operands, op.params["num_consts"], op.params["num_carry"])
    # Since JAX 0.11.
    consts, carry, _ = op.params["ft_in"].unpack()
    return _thirds(op.operands, len(consts), len(carry))


def _thirds(nodes: list[Node], first: int, second: int) -> tuple[list[Node], list[Node], list[Node]]:
    return nodes[:first], nodes[first : first + second], nodes[first + second :]


def _inputs(jaxpr: Any, fixed: Sequence[Node], values: Sequence[Any]) -> list[Node]:
    return [
        Node(aval, value, outer=fixed[i] if i < len(fixed) else None)
        for i, (aval, value) in enumerate(zip(jaxpr.in_avals, values, strict=True))
    ]


def _walk(closed: Any, inputs: Sequence[Node], step: Callable[[Op], list[Node]]) -> list[Node]:
    jaxpr, consts = getattr(closed, "jaxpr", closed), getattr(closed, "consts", ())
    nodes = dict(zip(jaxpr.invars, inputs, strict=True))
    for var, value in zip(jaxpr.constvars, consts, strict=True):
        nodes[var] = Node(var.aval, value, embedded=not isinstance(value, jax.core.Tracer))

    def read(atom: Any) -> Node:
        return Node(atom.aval, atom.val, embedded=True) if isinstance(atom, Literal) else nodes[atom]

    for equation in jaxpr.eqns:
        op = Op(equation, [read(atom) for atom in equation.invars], equation.params)
        with equation.ctx.manager:
            if op.name in _CALLS and not _places_arrays(op):
                results = _walk(op.params[_CALLS[op.name]], op.operands, step)
            else:
                results = op.operands if _changes_only_weakness(op) else step(op)
        nodes.update(zip(equation.outvars, results, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def _places_arrays(op: Op) -> bool:
    shardings = (*op.params.get("in_shardings", ()), *op.params.get("out_shardings", ()))
    return any(isinstance(each, jax.sharding.Sharding) for each in shardings)


def _changes_only_weakness(op: Op) -> bool:
    """No compiler sees such a conversion, so it must not hide a producer."""
    if op.name != "convert_element_type":
        return False
    return op.operands[0].dtype == op.dtype and op.params["sharding"] is None


def _attempt(rewrite: Rewrite, op: Op) -> list[Node] | None:
    try:
        return _replacement(rewrite, op)
    except Exception:
        # Explicit shardings and symbolic sizes can forbid the new form. A fuzzer must get no credit for
        # a crash, so the operation stays as it is.
        return None


def _replacement(rewrite: Rewrite, op: Op) -> list[Node] | None:
    result = rewrite.rule(op)
    if result is None:
        return None
    values = result if op.equation.primitive.multiple_results else [result]
    nodes = [Node(var.aval, value) for var, value in zip(op.equation.outvars, values, strict=True)]
    if any(_type(jax.typeof(node.value)) != _type(node.aval) for node in nodes):
        raise TypeError(f"{rewrite.name} changes the type of {op.name}")
    return nodes


def _type(aval: Any) -> tuple[Any, ...]:
    return aval.shape, aval.dtype, [(axis, names) for axis, names in enumerate(aval.sharding.spec) if names]


def _is_array(aval: Any) -> bool:
    return isinstance(aval, jax.core.ShapedArray)


def _as_weak_as(aval: Any, value: Any) -> Any:
    if not _is_array(aval) or jax.typeof(value).weak_type == aval.weak_type:
        return value
    return convert_element_type_p.bind(value, new_dtype=aval.dtype, weak_type=aval.weak_type, sharding=None)


def _folded(op: Op) -> np.ndarray | None:
    if op.name == "iota":
        axis = op.params["dimension"]
        return _broadcast(np.arange(op.shape[axis]).astype(op.dtype), op.shape, [axis])
    integer = op.name in _INTEGER_FOLDS and op.operands[-1].is_a("iu")
    if not integer and op.name not in ("broadcast_in_dim", "reshape", "convert_element_type"):
        return None
    arrays = [operand.constant for operand in op.operands]
    if any(array is None for array in arrays):
        return None
    with np.errstate(all="ignore"):
        if integer:
            return np.asarray(_INTEGER_FOLDS[op.name](*arrays), op.dtype)
        if op.name == "broadcast_in_dim":
            return _broadcast(arrays[0], op.shape, op.params["broadcast_dimensions"])
        if op.name == "reshape":
            return arrays[0].reshape(op.shape) if op.params["dimensions"] is None else None
        if op.operands[0].is_a("c"):
            return None
        # NumPy and a device may disagree about a value that does not fit.
        converted = arrays[0].astype(op.dtype)
        return converted if (converted.astype(np.complex128) == arrays[0].astype(np.float64)).all() else None


def _broadcast(array: np.ndarray, shape: tuple[int, ...], axes: Sequence[int]) -> np.ndarray:
    in_order = array.transpose(np.argsort(axes))
    return np.broadcast_to(np.expand_dims(in_order, [i for i in range(len(shape)) if i not in axes]), shape)
