"""Changes what a JAX primitive computes on the CPU, below anything that the product can see."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax._src import core
from jax._src.interpreters import mlir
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
