"""A jaxpr as one flat list of equations: calls are inlined, and what no output needs is dropped."""

import sysconfig
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend import core

import jax_conformance
from jax_conformance.harness.semantics import grids, keys
from jax_conformance.harness.semantics.ill_typed import require_declared_types
from jax_conformance.harness.semantics.lowerings import discharged, expansion_of
from jax_conformance.harness.semantics.registry import KEY, has_rule
from jax_conformance.harness.semantics.rule import Unjudged

# Primitives that compute what their jaxpr does.
CALLS = (
    *("jit", "remat2", "checkpoint", "closed_call", "call", "eval_jaxpr", "composite"),
    *("custom_jvp_call", "custom_vjp_call", "custom_vmap_call"),
)
# Primitives whose jaxprs the interpreter runs itself.
CONTROL_FLOW = ("cond", "while", "scan", "shard_map")
# A lowering may use its own primitive again, as for one dimension fewer.
DEEPEST_LOWERING = 20
_INSTALLED = tuple(sysconfig.get_path(name) + "/" for name in ("purelib", "platlib"))
_OWN = tuple(str(Path(package.__file__ or "").parent) + "/" for package in (jax, jax_conformance))
NOT_THE_USERS = (sysconfig.get_path("stdlib"), *_INSTALLED, *_OWN, "<frozen", "<string")

Line = tuple[str, str]


@dataclass(frozen=True, eq=False)
class Value:
    shape: tuple[int, ...]
    dtype: np.dtype
    # Of a constant, which the compiler sees.
    constant: np.ndarray | None = None
    # How it is split over the explicit axes of a mesh.
    spec: tuple[Any, ...] = ()

    @cached_property
    def dtype_name(self) -> str:
        return KEY if keys.impl_of(self.dtype) else self.dtype.name

    def __str__(self) -> str:
        return f"{self.dtype_name}[{','.join(map(str, self.shape))}]"


@dataclass(frozen=True, eq=False)
class Equation:
    primitive: core.Primitive
    params: Mapping[str, Any]
    inputs: Sequence[Value]
    outputs: Sequence[Value]
    # The user's `file:line`.
    source: str
    # Of control flow: the branches, the condition and the body, or the body alone. Of a primitive with no
    # rule: its lowering. The equation stays, so that a part of the program still holds the real primitive.
    bodies: Sequence["Graph"] = ()
    # `jax_threefry_partitionable` when it was traced, which is no param and yet changes random bits.
    partitionable: bool = True
    # The primitives from whose lowering or kernel it came, outermost first.
    within: tuple[str, ...] = ()
    # The suite and the name of the outermost of JAX's own formulas that it is part of.
    formula: tuple[str, str] | None = None
    # The `file:line` of the library that the user's line reached it through, unless that is JAX.
    library: str = ""
    is_backward: bool = False

    @cached_property
    def name(self) -> str:
        return self.primitive.name

    @cached_property
    def line(self) -> Line:
        """One line of the user's may call a whole network, so a library's lines count apart."""
        return self.source, self.library

    @property
    def is_followed(self) -> bool:
        """Whether its meaning was taken from its lowering."""
        return bool(self.bodies) and self.name not in CONTROL_FLOW

    @property
    def has_free_bodies(self) -> bool:
        """Whether its bodies can run without it."""
        return self.name not in ("shard_map", grids.KERNEL)

    @cached_property
    def signature(self) -> Hashable:
        """Equal for equations that compile to one program."""
        types = tuple((value.shape, value.dtype) for value in self.inputs)
        key = self.primitive, tuple(self.params.items()), types, self.partitionable
        try:
            hash(key)
        except TypeError:
            return self
        return key

    def __str__(self) -> str:
        return self._text

    @cached_property
    def _text(self) -> str:
        return f"{self.name}({', '.join(map(str, self.inputs))}) -> {', '.join(map(str, self.outputs))}"


@dataclass(frozen=True, eq=False)
class Graph:
    inputs: Sequence[Value]
    equations: Sequence[Equation]
    outputs: Sequence[Value]

    def walk(self) -> Iterator[Equation]:
        """Every equation, each followed by those in its bodies."""
        for equation in self.equations:
            yield equation
            for body in equation.bodies:
                yield from body.walk()

    @cached_property
    def last_uses(self) -> Mapping[Equation, list[Value]]:
        """The values that may be freed after each equation."""
        last = {value: each for each in self.equations for value in (*each.inputs, *each.outputs)}
        kept, freed = set(self.outputs), {each: list[Value]() for each in self.equations}
        for value, equation in last.items():
            if value.constant is None and value not in kept:
                freed[equation].append(value)
        return freed


def on_host(array: Any) -> np.ndarray:
    if isinstance(array, jax.Array) and jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        return keys.wrap(np.asarray(jax.random.key_data(array)), str(jax.random.key_impl(array)))
    return np.asarray(array)


def host_dtype(dtype: Any) -> np.dtype:
    if not jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key):
        return np.dtype(dtype)
    found = []

    def describe(key: Any) -> None:
        found.append(keys.key_dtype(str(jax.random.key_impl(key)), jax.random.key_data(key).size))

    jax.eval_shape(describe, jax.ShapeDtypeStruct((), dtype))
    return found[0]


@dataclass(frozen=True)
class _Origin:
    """What an equation inherits from those around it."""

    source: str
    within: tuple[str, ...] = ()
    formula: tuple[str, str] | None = None
    library: str = ""
    is_backward: bool = False


def graph_of(jaxpr: Any, source: str = "", consts: Sequence[Any] = ()) -> Graph:
    """`source` stands in where an equation has no line of the user's, as inside JAX's own functions."""
    return _graph(jaxpr, _Origin(source), consts)


def ends_of(closed: Any) -> Graph:
    return Graph(list(map(_value, closed.in_avals)), [], list(map(_value, closed.out_avals)))


def _graph(jaxpr: Any, origin: _Origin, consts: Sequence[Any] = ()) -> Graph:
    inputs = [_value(var.aval) for var in getattr(jaxpr, "jaxpr", jaxpr).invars]
    flattener = _Flattener()
    outputs = flattener.inline(jaxpr, inputs, origin, consts)
    needed, live = set(outputs), []
    for equation in reversed(flattener.equations):
        if not needed.isdisjoint(equation.outputs):
            needed.update(equation.inputs)
            live.append(equation)
    return Graph(inputs, live[::-1], outputs)


def _value(aval: Any, constant: Any = None) -> Value:
    if isinstance(aval, core.AbstractToken):
        return Value((0,), np.dtype(bool))
    if isinstance(aval, jax.ref.AbstractRef):
        raise Unjudged("a mutable reference (jax.Ref) is used where it cannot be followed")
    dtype = host_dtype(aval.dtype)
    constant = None if constant is None else np.asarray(on_host(constant), dtype)
    return Value(aval.shape, dtype, constant, tuple(aval.sharding.spec))


@dataclass
class _Flattener:
    equations: list[Equation] = field(default_factory=list)

    def inline(
        self, closed: Any, args: Sequence[Value], origin: _Origin, consts: Sequence[Any] = ()
    ) -> list[Value]:
        jaxpr, consts = getattr(closed, "jaxpr", closed), consts or getattr(closed, "consts", ())
        if any(isinstance(var.aval, jax.ref.AbstractRef) for eqn in jaxpr.eqns for var in eqn.outvars):
            pure = discharged(core.ClosedJaxpr(jaxpr, consts))
            jaxpr, consts = pure.jaxpr, pure.consts
        values = dict(zip(jaxpr.invars, args, strict=True))
        values |= {var: _value(var.aval, const) for var, const in zip(jaxpr.constvars, consts, strict=True)}

        def read(atom: Any) -> Value:
            return _value(atom.aval, atom.val) if isinstance(atom, core.Literal) else values[atom]

        for eqn in jaxpr.eqns:
            frames = eqn.source_info.traceback.frames if eqn.source_info.traceback else ()
            source, library = _line_in(frames)
            own = _Origin(
                source or origin.source,
                origin.within,
                origin.formula or _formula_in(frames),
                library or ("" if source else origin.library),
                origin.is_backward or "transpose(" in str(eqn.source_info.name_stack),
            )
            values.update(zip(eqn.outvars, self._add(eqn, list(map(read, eqn.invars)), own), strict=True))
        return list(map(read, jaxpr.outvars))

    def _add(self, eqn: Any, inputs: list[Value], origin: _Origin) -> list[Value]:
        name, params = eqn.primitive.name, eqn.params
        if name in CALLS:
            callee = next(params[key] for key in ("jaxpr", "call_jaxpr", "call") if key in params)
            return self.inline(callee, inputs, origin)
        if name == "call_hi_primitive":
            # A high-level primitive, such as that of searchsorted, is defined by its expansion.
            types = [jax.ShapeDtypeStruct(var.aval.shape, var.aval.dtype) for var in eqn.invars]
            expanded = jax.jit(partial(eqn.primitive.bind, **params)).trace(*types).lojax
            return self.inline(expanded.jaxpr, inputs, origin)
        if name == "custom_linear_solve":
            counts = params["const_lengths"]
            start = counts.matvec + counts.vecmat
            operands = inputs[start : start + counts.solve] + inputs[sum(counts) :]
            return self.inline(params["jaxprs"].solve, operands, origin)
        if name == "run_state" and (expansion := expansion_of(eqn)):
            return self.inline(expansion, inputs, origin)
        outputs = [_value(var.aval) for var in eqn.outvars]
        bodies = [_graph(each, origin) for each in _bodies(name, params)] or _followed(eqn, origin)
        if bodies and not origin.source:
            # As for a kernel that is the user's whole function.
            origin = replace(
                origin, source=next((each.source for each in bodies[0].walk() if each.source), "")
            )
        with eqn.ctx.manager:
            partitionable = jax.config.values["jax_threefry_partitionable"]
        self.equations.append(
            Equation(
                eqn.primitive,
                params,
                inputs,
                outputs,
                bodies=bodies,
                partitionable=partitionable,
                **vars(origin),
            )
        )
        return outputs


def _followed(eqn: Any, origin: _Origin) -> list[Graph]:
    name = eqn.primitive.name
    if has_rule(name) or name in grids.QUERIES or not eqn.outvars or len(origin.within) >= DEEPEST_LOWERING:
        return []
    inner = replace(origin, within=(*origin.within, name))
    if name == grids.KERNEL:
        # What cannot be discharged, such as a semaphore, leaves the kernel with no rule.
        with suppress(Unjudged, TypeError), eqn.params["grid_mapping"].trace_env():
            return [_graph(discharged(each), inner) for each in grids.jaxprs_of(eqn.params)]
        return []
    if (expansion := expansion_of(eqn)) is None:
        return []
    require_declared_types(eqn, expansion.out_avals, origin.source)
    return [_graph(expansion, inner)]


def _bodies(name: str, params: Mapping[str, Any]) -> Sequence[Any]:
    if name == "cond":
        return list(params["branches"])
    if name == "while":
        return params["cond_jaxpr"], params["body_jaxpr"]
    return [params["jaxpr"]] if name in CONTROL_FLOW else []


def _line_in(frames: Sequence[Any]) -> Line:
    """The innermost frame outside libraries, and outside JAX. A traceback ends where its own jaxpr began."""
    library = ""
    for frame in frames:
        name = frame.file_name
        if not name.startswith(NOT_THE_USERS):
            return f"{name}:{frame.line_num}", library
        if not library and name.startswith(_INSTALLED) and not name.startswith(_OWN):
            library = f"{name.removeprefix(_INSTALLED[0]).removeprefix(_INSTALLED[1])}:{frame.line_num}"
    return "", library


def _formula_in(frames: Sequence[Any]) -> tuple[str, str] | None:
    for frame in reversed(frames):
        if home := _home_of(frame.file_name):
            return home[0], home[1] + frame.function_name.lstrip("_")
    return None


@cache
def _home_of(file_name: str) -> tuple[str, str] | None:
    """For a file of JAX's that builds on `lax`: its suite, and what the names of its functions start with."""
    path, root = Path(file_name), Path(jax.__file__).parent
    words = path.relative_to(root).with_suffix("").parts if path.is_relative_to(root) else ()
    suite = next((each for each in ("linalg", "random", "nn", "scipy") if each in words), None)
    return (suite, f"{words[-1]}." * ("stats" in words)) if suite and "lax" not in words else None
