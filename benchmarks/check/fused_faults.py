"""Faults of fused kernels: every equation is right alone, and one goes wrong beside its neighbour.

Usage: python benchmarks/check/fused_faults.py prints the size of each fault, and exits 1 if one is out of its
range. The size is the root mean square of the change in the program's output, over that of the output.
"""

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend import core

from jax_conformance import Backend

Program = tuple[Callable[..., Array], tuple[Any, ...]]
Layer = dict[str, Any]

F32, BF16, F8 = "float32", "bfloat16", "float8_e4m3fn"
SIZES = {F32: (0.001, 0.002), BF16: (0.05, 0.08), F8: (0.05, 0.08)}
# A compiler picks its kernel by the shape. The faulty one is for this many contracted terms or more.
LEAST_WIDTH = 512
# A compiler inlines these before it fuses.
_CALLS = ("jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2", "checkpoint")
_CONTROL_FLOW = ("scan", "while", "cond")


def _apply(eqn: core.JaxprEqn, *operands: Any) -> Any:
    return eqn.primitive.bind(*operands, **eqn.primitive.get_bind_params(eqn.params))


def _contracted_axes(eqn: core.JaxprEqn) -> Sequence[int]:
    """Of the first operand."""
    if eqn.primitive.name == "dot_general":
        return eqn.params["dimension_numbers"][0][0]
    if eqn.primitive.name == "conv_general_dilated":
        return [eqn.params["dimension_numbers"].lhs_spec[1]]
    return eqn.params["axes"]


def width_of(eqn: core.JaxprEqn) -> int:
    """How many terms one element of the result sums."""
    if eqn.primitive.name == "conv_general_dilated":
        kernel = eqn.invars[1].aval
        return kernel.size // kernel.shape[eqn.params["dimension_numbers"].rhs_spec[0]]
    return math.prod(eqn.invars[0].aval.shape[axis] for axis in _contracted_axes(eqn))


class Defect:
    """What a fused kernel computes in place of its two equations. This one is right."""

    def product(self, eqn: core.JaxprEqn, operands: list[Array]) -> Array:
        return _apply(eqn, *operands)

    def epilogue(self, eqn: core.JaxprEqn, operands: list[Array], position: int) -> Array:
        """`operands[position]` is the product."""
        return _apply(eqn, *operands)


@dataclass(frozen=True)
class Tiled(Defect):
    """Only the last tile of the output is wrong. All axes but the last count as rows."""

    rows: int
    columns: int

    def in_tile(self, wrong: Array, right: Array) -> Array:
        mask = np.zeros(right.shape, bool)
        np.atleast_1d(mask).reshape(-1, (right.shape or (1,))[-1])[-self.rows :, -self.columns :] = True
        return jnp.where(mask, wrong, right)


@dataclass(frozen=True)
class Scaled(Defect):
    factor: float

    def product(self, eqn: core.JaxprEqn, operands: list[Array]) -> Array:
        result = _apply(eqn, *operands)
        return (result.astype(F32) * self.factor).astype(result.dtype)


@dataclass(frozen=True)
class LostTerms(Tiled):
    """The tile's loop over the contracted axis stops early."""

    terms: int

    def product(self, eqn: core.JaxprEqn, operands: list[Array]) -> Array:
        first, *others = operands
        axis = _contracted_axes(eqn)[-1]
        is_read = lax.broadcasted_iota(np.int32, first.shape, axis) < first.shape[axis] - self.terms
        short = jnp.where(is_read, first, jnp.zeros_like(first))
        return self.in_tile(_apply(eqn, short, *others), _apply(eqn, *operands))


class LostOutput(Tiled):
    """The tile is never written."""

    def product(self, eqn: core.JaxprEqn, operands: list[Array]) -> Array:
        result = _apply(eqn, *operands)
        return self.in_tile(jnp.zeros_like(result), result)


@dataclass(frozen=True)
class StaleOperand(Tiled):
    """The tile reads a buffer before it is refilled, and so gets the first block of terms for the second."""

    terms: int

    def product(self, eqn: core.JaxprEqn, operands: list[Array]) -> Array:
        first, *others = operands
        axis = _contracted_axes(eqn)[-1]
        order = np.arange(first.shape[axis])
        order[self.terms : 2 * self.terms] -= self.terms
        stale = jnp.take(first, order, axis, mode="clip")
        return self.in_tile(_apply(eqn, stale, *others), _apply(eqn, *operands))


class StaleOutput(Tiled):
    """The tile holds the values of the one to its left."""

    def product(self, eqn: core.JaxprEqn, operands: list[Array]) -> Array:
        result = _apply(eqn, *operands)
        return self.in_tile(jnp.roll(result, self.columns, -1), result)


class SkippedEpilogue(Tiled):
    def epilogue(self, eqn: core.JaxprEqn, operands: list[Array], position: int) -> Array:
        return self.in_tile(operands[position], _apply(eqn, *operands))


class RepeatedEpilogue(Tiled):
    """As when each half of a split contraction adds the bias."""

    def epilogue(self, eqn: core.JaxprEqn, operands: list[Array], position: int) -> Array:
        once = _apply(eqn, *operands)
        return self.in_tile(_apply(eqn, *operands[:position], once, *operands[position + 1 :]), once)


class ShiftedEpilogue(Tiled):
    """Each column of the tile gets the bias or the scale of the one before."""

    def epilogue(self, eqn: core.JaxprEqn, operands: list[Array], position: int) -> Array:
        shifted = [
            x if i == position or not jnp.ndim(x) else jnp.roll(x, 1, -1) for i, x in enumerate(operands)
        ]
        return self.in_tile(_apply(eqn, *shifted), _apply(eqn, *operands))


@dataclass(frozen=True)
class LeakyActivation(Defect):
    slope: float

    def epilogue(self, eqn: core.JaxprEqn, operands: list[Array], position: int) -> Array:
        result = _apply(eqn, *operands)
        return result + self.slope * (operands[position] - result)


@dataclass(frozen=True)
class SteepActivation(Defect):
    """As when an approximation has a wrong constant."""

    factor: float

    def epilogue(self, eqn: core.JaxprEqn, operands: list[Array], position: int) -> Array:
        return _apply(eqn, operands[position] * self.factor)


def _interpret(
    closed: Any, args: Sequence[Any], step: Callable[[core.JaxprEqn, list[Any]], Any]
) -> list[Any]:
    """Evaluates a jaxpr and the calls within it. `step` computes each of the other equations."""
    jaxpr = getattr(closed, "jaxpr", closed)
    values = dict(zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True))
    values.update(zip(jaxpr.invars, args, strict=True))

    def read(atoms: Sequence[Any]) -> list[Any]:
        return [atom.val if isinstance(atom, core.Literal) else values[atom] for atom in atoms]

    for eqn in jaxpr.eqns:
        if eqn.primitive.name in _CALLS:
            callee = eqn.params["jaxpr" if "jaxpr" in eqn.params else "call_jaxpr"]
            results = _interpret(callee, read(eqn.invars), step)
        else:
            with eqn.ctx.manager:
                results = step(eqn, read(eqn.invars))
            results = results if eqn.primitive.multiple_results else [results]
        values.update(zip(eqn.outvars, results, strict=True))
    return read(jaxpr.outvars)


def _retraced(closed: Any, step: Callable[[core.JaxprEqn, list[Any]], Any]) -> Any:
    return jax.make_jaxpr(lambda *args: _interpret(closed, args, step))(*closed.in_avals)


def inlined(closed: Any) -> Any:
    return _retraced(closed, lambda eqn, operands: _apply(eqn, *operands))


class FaultyFusion(Backend):
    """A CPU with `defect` where a wide `primitive` feeds a `neighbour` or is fed by one, in one program."""

    def __init__(self, primitive: str, neighbour: str, defect: Defect) -> None:
        super().__init__()
        self.primitive, self.neighbour, self.defect = primitive, neighbour, defect

    def has_faulty_kernel(self, eqn: core.JaxprEqn) -> bool:
        return eqn.primitive.name == self.primitive and width_of(eqn) >= LEAST_WIDTH

    def compile(self, fn: Callable[..., Any], args: Sequence[Any]) -> Callable[..., Any]:
        closed, shapes = jax.make_jaxpr(fn, return_shape=True)(*args)
        fused = self._fused(closed)
        if fused is closed:
            return super().compile(fn, args)

        def faulty(*args: Any) -> Any:
            results = core.jaxpr_as_fun(fused)(*jax.tree.leaves(args))
            return jax.tree.unflatten(jax.tree.structure(shapes), results)

        faulty.jit_options = getattr(fn, "jit_options", {})  # type: ignore[attr-defined]
        return super().compile(faulty, args)

    def _may_fuse(self, jaxpr: core.Jaxpr) -> bool:
        return any(
            self.has_faulty_kernel(eqn) or any(map(self._may_fuse, core.jaxprs_in_params(eqn.params)))
            for eqn in jaxpr.eqns
        )

    def _fused(self, closed: Any) -> Any:
        if type(closed) is tuple:
            return tuple(map(self._fused, closed))
        if not isinstance(closed, core.ClosedJaxpr) or not self._may_fuse(closed.jaxpr):
            return closed
        flat = inlined(closed)
        neighbours = [eqn for eqn in flat.jaxpr.eqns if eqn.primitive.name == self.neighbour]
        # By identity, since a literal has no hash.
        read = {id(atom) for eqn in neighbours for atom in eqn.invars}
        written = {id(atom) for eqn in neighbours for atom in eqn.outvars}
        products = {
            id(eqn.outvars[0])
            for eqn in filter(self.has_faulty_kernel, flat.jaxpr.eqns)
            if id(eqn.outvars[0]) in read or written.intersection(map(id, eqn.invars))
        }

        def step(eqn: core.JaxprEqn, operands: list[Any]) -> Any:
            if eqn.primitive.name in _CONTROL_FLOW:
                bodies = {name: self._fused(param) for name, param in eqn.params.items()}
                return _apply(eqn.replace(params=bodies), *operands)
            if products.intersection(map(id, eqn.outvars)):
                return self.defect.product(eqn, operands)
            positions = [i for i, atom in enumerate(eqn.invars) if id(atom) in products]
            if positions and eqn.primitive.name == self.neighbour:
                return self.defect.epilogue(eqn, operands, positions[0])
            return _apply(eqn, *operands)

        return _retraced(flat, step)


class Inputs:
    """Random arguments of a layer. In float8 only the products' operands are that narrow."""

    def __init__(self, dtype: str, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.operand, self.activation = jnp.dtype(dtype), jnp.dtype(F32 if dtype == F32 else BF16)

    def normal(self, *shape: int, mean: float = 0.0, scale: float = 1.0) -> np.ndarray:
        return (mean + scale * self.rng.standard_normal(shape, np.float32)).astype(self.activation)

    def operands(self, *shape: int) -> np.ndarray:
        return self.normal(*shape).astype(self.operand)

    def layer(self, *shape: int) -> Layer:
        scale = math.prod(shape[:-1]) ** -0.5
        if self.operand != F8:
            return {"w": self.normal(*shape, scale=scale)}
        scales = scale * self.rng.uniform(0.7, 1.3, shape[-1])
        return {"w": self.operands(*shape), "scale": scales.astype(F32)}


def contract(formula: str, a: Array, b: Array) -> Array:
    if b.dtype == F8:
        return jnp.einsum(formula, a.astype(F8), b, preferred_element_type=F32)
    # At the default precision a device may round float32 operands to bfloat16, which costs more than 0.1%.
    return jnp.einsum(formula, a, b, precision="highest" if b.dtype == F32 else None)


def project(layer: Layer, x: Array) -> Array:
    y = contract("ri,io->ro", x, layer["w"])
    return (y * layer["scale"]).astype(BF16) if "scale" in layer else y


def dense_gelu(make: Inputs, rows: int, width: int, columns: int) -> Program:
    def fn(layer: Layer, bias: Array, x: Array) -> Array:
        return jax.nn.gelu(project(layer, x) + bias)

    return fn, (make.layer(width, columns), make.normal(columns, scale=0.1), make.operands(rows, width))


def relu_mlp(make: Inputs, rows: int, width: int, columns: int) -> Program:
    def fn(up: Layer, down: Layer, x: Array) -> Array:
        return project(down, jax.nn.relu(project(up, x)))

    return fn, (make.layer(width, columns), make.layer(columns, columns), make.operands(rows, width))


def gated_mlp(make: Inputs, rows: int, width: int, columns: int) -> Program:
    def fn(gate: Layer, up: Layer, down: Layer, x: Array) -> Array:
        return project(down, jax.nn.silu(project(gate, x)) * project(up, x))

    layers = make.layer(width, columns), make.layer(width, columns), make.layer(columns, columns)
    return fn, (*layers, make.operands(rows, width))


def attention_scores(make: Inputs, rows: int, width: int, columns: int) -> Program:
    def fn(queries: Array, keys: Array) -> Array:
        return jax.nn.softmax(contract("qd,kd->qk", queries, keys) * width**-0.5)

    return fn, (make.operands(rows, width), make.operands(columns, width))


def long_attention(make: Inputs, rows: int, width: int, columns: int) -> Program:
    """A few queries over a cache of `width` tokens."""

    def fn(queries: Array, keys: Array, values: Array) -> Array:
        weights = jax.nn.softmax(contract("qd,kd->qk", queries, keys) * columns**-0.5)
        return contract("qk,kd->qd", weights, values)

    return fn, (make.operands(rows, columns), make.operands(width, columns), make.operands(width, columns))


def residual_norm(make: Inputs, rows: int, width: int, columns: int) -> Program:
    def fn(layer: Layer, gain: Array, residual: Array, x: Array) -> Array:
        stream = (residual + project(layer, x)).astype(F32)
        return jax.nn.standardize(stream).astype(gain.dtype) * gain

    gain = make.normal(columns, mean=1, scale=0.1)
    return fn, (make.layer(width, columns), gain, make.normal(rows, columns), make.operands(rows, width))


def layer_scale(make: Inputs, rows: int, width: int, columns: int) -> Program:
    """The branch is small beside the residual, so a whole tile of it can be wrong in a small fault."""

    def fn(layer: Layer, gain: Array, residual: Array, x: Array) -> Array:
        return residual + project(layer, x) * gain

    gain = make.normal(columns, mean=0.02, scale=0.005)
    return fn, (make.layer(width, columns), gain, make.normal(rows, columns), make.operands(rows, width))


def mlp_gradient(make: Inputs, rows: int, width: int, columns: int) -> Program:
    """Of a residual block's loss, by the block's input."""

    def loss(x: Array, up: Layer, down: Layer, target: Array) -> Array:
        return jnp.square(x + project(down, jnp.tanh(project(up, x))) - target).sum()

    layers = make.layer(columns, width), make.layer(width, columns)
    return jax.grad(loss), (make.normal(rows, columns), *layers, make.normal(rows, columns))


def conv_relu(make: Inputs, rows: int, width: int, columns: int) -> Program:
    """A 3×3 convolution of an image with `rows` pixels."""

    def fn(layer: Layer, bias: Array, image: Array) -> Array:
        is_quantised = "scale" in layer
        y = lax.conv_general_dilated(
            image,
            layer["w"],
            (1, 1),
            "SAME",
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
            precision="highest" if image.dtype == F32 else None,
            preferred_element_type=F32 if is_quantised else None,
        )
        return jax.nn.relu((y * layer["scale"] if is_quantised else y) + bias)

    side, channels = math.isqrt(rows), width // 9
    image = make.operands(1, side, side, channels)
    return fn, (make.layer(3, 3, channels, columns), make.normal(columns, scale=0.1), image)


def norm_projection(make: Inputs, rows: int, width: int, columns: int) -> Program:
    def fn(layer: Layer, x: Array) -> Array:
        inverse_rms = lax.rsqrt(jnp.square(x.astype(F32)).mean(-1, keepdims=True) + 1e-6)
        return project(layer, (x * inverse_rms).astype(x.dtype))

    return fn, (make.layer(width, columns), make.normal(rows, width))


@dataclass(frozen=True)
class Fault:
    layer: Callable[[Inputs, int, int, int], Program]
    dtype: str
    # Rows, contracted width and columns.
    shape: tuple[int, int, int]
    # The jaxpr name of what `primitive` is fused with. A wrong epilogue first shows in its result.
    neighbour: str
    defect: Defect
    primitive: str = "dot_general"

    @property
    def name(self) -> str:
        return f"{self.layer.__name__}-{self.dtype}-{self.shape[1]}-{type(self.defect).__name__}"

    def program(self, seed: int = 0) -> Program:
        return self.layer(Inputs(self.dtype, seed), *self.shape)

    def backend(self) -> Backend:
        return FaultyFusion(self.primitive, self.neighbour, self.defect)

    def size(self, seed: int = 0) -> float:
        backend = self.backend()
        fn, args = self.program(seed)
        right, wrong = (np.asarray(run(*args), float) for run in (jax.jit(fn), backend.compile(fn, args)))
        return float(np.linalg.norm(wrong - right) / np.linalg.norm(right))


_convolution = partial(Fault, conv_relu, primitive="conv_general_dilated")
_reduction = partial(Fault, norm_projection, primitive="reduce_sum")

# The numbers of each defect are chosen to bring its size into range.
_FAULTS = (
    Fault(dense_gelu, F32, (32, 512, 256), "add", Scaled(1.0012)),
    Fault(gated_mlp, F32, (16, 4096, 128), "logistic", Scaled(1.0012)),
    Fault(residual_norm, F32, (8, 16384, 128), "add", Scaled(1.0027)),
    Fault(mlp_gradient, F32, (16, 2048, 64), "add_any", Scaled(1.0024)),
    _reduction(F32, (16, 8192, 64), "square", Scaled(1.0026)),
    Fault(dense_gelu, F32, (64, 16384, 128), "add", LostTerms(4, 8, 8)),
    Fault(attention_scores, F32, (64, 1024, 256), "mul", LostTerms(2, 4, 5)),
    Fault(layer_scale, F32, (32, 2048, 256), "mul", LostOutput(4, 8)),
    _convolution(F32, (64, 4608, 128), "add", LostTerms(2, 4, 10)),
    _reduction(F32, (32, 4096, 64), "square", LostTerms(1, 8, 18)),
    Fault(residual_norm, F32, (32, 8192, 256), "add", StaleOperand(4, 4, 8)),
    Fault(long_attention, F32, (32, 16384, 64), "div", StaleOperand(1, 8, 8)),
    Fault(layer_scale, F32, (64, 512, 256), "mul", StaleOutput(4, 8)),
    Fault(relu_mlp, F32, (64, 4096, 256), "max", StaleOperand(2, 4, 8)),
    Fault(dense_gelu, F32, (64, 8192, 256), "add", SkippedEpilogue(1, 6)),
    Fault(layer_scale, F32, (16, 4096, 128), "mul", ShiftedEpilogue(16, 6)),
    Fault(relu_mlp, F32, (8, 16384, 128), "max", LeakyActivation(0.0013)),
    Fault(gated_mlp, F32, (32, 1024, 256), "logistic", SteepActivation(1.004)),
    Fault(dense_gelu, BF16, (16, 16384, 128), "add", Scaled(1.057)),
    Fault(attention_scores, BF16, (32, 512, 128), "mul", Scaled(1.042)),
    Fault(long_attention, BF16, (8, 8192, 64), "div", Scaled(1.057)),
    _convolution(BF16, (36, 2304, 64), "add", Scaled(1.057)),
    Fault(gated_mlp, BF16, (16, 8192, 128), "logistic", LostTerms(16, 128, 19)),
    Fault(mlp_gradient, BF16, (32, 4096, 64), "add_any", LostTerms(32, 64, 40)),
    Fault(residual_norm, BF16, (64, 1024, 256), "add", LostOutput(8, 16)),
    _reduction(BF16, (16, 16384, 64), "square", LostTerms(1, 8, 2360)),
    Fault(dense_gelu, BF16, (64, 2048, 256), "add", StaleOutput(4, 5)),
    Fault(residual_norm, BF16, (16, 16384, 128), "add", StaleOperand(16, 64, 96)),
    Fault(attention_scores, BF16, (32, 4096, 128), "mul", StaleOperand(16, 64, 32)),
    _convolution(BF16, (64, 9216, 64), "add", StaleOperand(32, 32, 8)),
    Fault(dense_gelu, BF16, (32, 4096, 256), "add", RepeatedEpilogue(32, 48)),
    _convolution(BF16, (16, 576, 128), "add", ShiftedEpilogue(16, 25)),
    Fault(relu_mlp, BF16, (16, 8192, 128), "max", LeakyActivation(0.057)),
    Fault(gated_mlp, BF16, (8, 2048, 256), "logistic", SteepActivation(1.18)),
    Fault(dense_gelu, F8, (32, 1024, 128), "mul", Scaled(1.057)),
    Fault(residual_norm, F8, (8, 16384, 64), "mul", Scaled(1.13)),
    _convolution(F8, (16, 4608, 64), "mul", Scaled(1.057)),
    Fault(attention_scores, F8, (16, 2048, 128), "mul", Scaled(1.049)),
    Fault(dense_gelu, F8, (16, 8192, 128), "mul", LostTerms(16, 128, 28)),
    Fault(residual_norm, F8, (32, 16384, 128), "mul", LostTerms(32, 64, 192)),
    Fault(relu_mlp, F8, (64, 512, 256), "mul", LostOutput(8, 8)),
    _convolution(F8, (36, 1152, 64), "mul", LostTerms(16, 32, 2)),
    Fault(gated_mlp, F8, (32, 4096, 128), "mul", StaleOperand(16, 32, 33)),
    Fault(attention_scores, F8, (64, 512, 256), "mul", StaleOutput(4, 23)),
    Fault(residual_norm, F8, (32, 8192, 256), "mul", StaleOutput(4, 8)),
    Fault(dense_gelu, F8, (16, 16384, 256), "mul", ShiftedEpilogue(16, 16)),
    Fault(relu_mlp, F8, (32, 2048, 128), "mul", ShiftedEpilogue(32, 8)),
    Fault(residual_norm, F8, (8, 512, 256), "mul", ShiftedEpilogue(8, 22)),
)
FAULTS: dict[str, Fault] = {fault.name: fault for fault in _FAULTS}


def main() -> int:
    out_of_range = 0
    for name, fault in FAULTS.items():
        size, (least, most) = fault.size(), SIZES[fault.dtype]
        is_in_range = least <= size <= most
        out_of_range += not is_in_range
        print(f"{name}: {size:.3%}{'' if is_in_range else ', out of range'}", flush=True)
    return int(bool(out_of_range))


if __name__ == "__main__":
    sys.exit(main())
