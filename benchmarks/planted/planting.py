"""Changes what JAX computes, below anything that the product can see: a kernel, a rule or a function."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial, wraps
from importlib import import_module
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax._src import core
from jax._src.interpreters import ad, batching, mlir
from jax.errors import InconclusiveDimensionOperation

# `rule(sound, *operands, **params)`, where `sound(*operands, **changed_params)` is the true primitive.
Rule = Callable[..., Any]


@dataclass(frozen=True)
class Change:
    name: str
    primitives: tuple[str, ...]
    # The `--only` items under which its cases are. It saves time, and can only lower the share caught.
    only: tuple[str, ...]
    rule: Rule

    def plant(self, platform: str = "cpu") -> None:
        rules = mlir._lowerings | mlir._platform_specific_lowerings[platform]
        by_name = {primitive.name: primitive for primitive in rules}
        # A TPU has no lowering for some primitives.
        for name in self.primitives if platform == "cpu" else by_name.keys() & self.primitives:
            _wrap(by_name[name], rules[by_name[name]].rule, self.rule, platform)


def changes(primitives: str, only: str = "") -> Callable[[Rule], Change]:
    return lambda rule: Change(
        rule.__name__, tuple(primitives.split()), tuple((only or primitives).split()), rule
    )


def _wrap(primitive: Any, lowering: Any, rule: Rule, platform: str) -> None:
    sound: Any = core.Primitive(f"sound_{primitive.name}")
    sound.multiple_results, sound.abstract_eval = primitive.multiple_results, primitive.abstract_eval
    mlir.register_lowering(sound, lowering)

    def changed(*operands: Any, **params: Any) -> Any:
        try:
            # The change is to be no worse than it is on the CPU.
            with jax.default_matmul_precision("highest"):
                return rule(partial(sound.bind, **params), *operands, **params)
        except InconclusiveDimensionOperation:
            # A change that depends on a size spares a program whose sizes are symbolic.
            return sound.bind(*operands, **params)

    mlir.register_lowering(primitive, mlir.lower_fun(changed, primitive.multiple_results), platform=platform)


@dataclass(frozen=True)
class RuleChange(Change):
    """Replaces a transformation's rule, on every platform. `sound` is the true rule."""

    transformation: str

    def plant(self, platform: str = "cpu") -> None:
        tables: dict[str, Any] = {
            "jvp": ad.primitive_jvps,
            "transpose": ad.primitive_transposes,
            "batching": batching.fancy_primitive_batchers,
        }
        rules = tables[self.transformation]
        by_name = {primitive.name: primitive for primitive in rules}
        for name in self.primitives:
            rules[by_name[name]] = partial(self._changed, rules[by_name[name]])

    def _changed(self, sound: Rule, *arguments: Any, **params: Any) -> Any:
        return self.rule(partial(sound, **params), *arguments, **params)


def changes_rule(transformation: str, primitives: str, only: str = "") -> Callable[[Rule], Change]:
    return lambda rule: RuleChange(
        rule.__name__, tuple(primitives.split()), tuple((only or primitives).split()), rule, transformation
    )


class FunctionChange(Change):
    """Replaces public functions, whose paths are in `primitives`. `sound` is the true function."""

    def plant(self, platform: str = "cpu") -> None:
        for path in self.primitives:
            parent, _, name = path.rpartition(".")
            module = import_module(parent)
            sound = getattr(module, name)
            setattr(module, name, wraps(sound, updated=())(partial(self.rule, sound)))


def changes_function(paths: str, only: str) -> Callable[[Rule], Change]:
    return lambda rule: FunctionChange(rule.__name__, tuple(paths.split()), tuple(only.split()), rule)


@jax.custom_jvp
def with_slope_of(value: Any, other: Any) -> Any:
    """Has the value of the first argument and the derivatives of the second."""
    return value


with_slope_of.defjvp(lambda primals, tangents: (with_slope_of(*primals), tangents[1]))


def is_inexact(x: Any) -> bool:
    return bool(jnp.issubdtype(x.dtype, jnp.inexact))


def is_real(x: Any) -> bool:
    return bool(jnp.issubdtype(x.dtype, jnp.floating))


def lose_bits(x: Any, bits: int) -> Any:
    """Rounds away the last bits of single and double precision values."""
    if x.dtype in (jnp.complex64, jnp.complex128):
        return lax.complex(lose_bits(x.real, bits), lose_bits(x.imag, bits))
    if x.dtype not in (jnp.float32, jnp.float64):
        return x
    return lax.reduce_precision(x, jnp.finfo(x.dtype).nexp, jnp.finfo(x.dtype).nmant - bits)


def adjoint(x: Any) -> Any:
    return jnp.swapaxes(x, -1, -2).conj()


def eps_of(x: Any) -> float:
    return float(jnp.finfo(x.dtype).eps)


def unscaled_square(x: Any) -> Any:
    # The barrier stops the compiler from simplifying the overflow away.
    return lax.optimization_barrier((x * x.conj()).real)


def indices_along(x: Any, axis: int) -> Any:
    return lax.broadcasted_iota("int32", x.shape, axis % x.ndim)


def batch_size(a: Any) -> int:
    return math.prod(a.shape[:-2])


@cache
def _mapped() -> Any:
    primitive = core.Primitive("is_mapped")
    primitive.def_impl(lambda _: np.False_)
    primitive.def_abstract_eval(lambda _: core.ShapedArray((), np.dtype(bool)))
    mlir.register_lowering(primitive, mlir.lower_fun(lambda _: np.False_, multiple_results=False))
    ad.defjvp_zero(primitive)
    batching.primitive_batchers[primitive] = lambda *_: (np.True_, None)
    return primitive


def is_mapped(x: Any) -> Any:
    """Whether `x` is under `vmap`. It takes a primitive to see that through an inner `jit`."""
    return _mapped().bind(x)
