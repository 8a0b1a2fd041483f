"""A CPU on which one primitive keeps only 13 bits of its single-precision results.

The fault is put into the program and not into the primitive's lowering rule. JAX builds other lowerings from
`add` or `exp`, and those primitives would then be wrong too.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend import core
from jax.interpreters import mlir
from planting import lose_bits

from jax_conformance import Backend

# Of float32's 24.
LOST_BITS = 11
# Their jaxprs are operators on scalars, which belong to the primitive itself.
_WITH_OPERATORS = ("scatter", "reduce", "select_and_scatter")


class Narrowed(Backend):
    primitive = ""

    def compile(self, fn: Callable[..., Any], args: Sequence[Any]) -> Callable[..., Any]:
        return super().compile(core.jaxpr_as_fun(self._changed(jax.make_jaxpr(fn)(*args))), args)

    def _changed(self, param: Any) -> Any:
        if isinstance(param, core.Jaxpr):
            return param.replace(eqns=list(map(self._changed_equation, param.eqns)))
        if isinstance(param, core.ClosedJaxpr):
            return param.replace(jaxpr=self._changed(param.jaxpr))
        return tuple(map(self._changed, param)) if type(param) is tuple else param

    def _changed_equation(self, eqn: Any) -> Any:
        if eqn.primitive.name == self.primitive:
            return eqn.replace(primitive=_narrowed_twin(eqn.primitive))
        if eqn.primitive.name.startswith(_WITH_OPERATORS):
            return eqn
        return eqn.replace(params={name: self._changed(param) for name, param in eqn.params.items()})


def _narrowed_twin(primitive: Any) -> Any:
    twin: Any = core.Primitive(f"narrowed_{primitive.name}")
    twin.multiple_results, twin.abstract_eval = primitive.multiple_results, primitive.abstract_eval

    def narrowed(*operands: Any, **params: Any) -> Any:
        return jax.tree.map(lambda x: lose_bits(x, LOST_BITS), primitive.bind(*operands, **params))

    mlir.register_lowering(twin, mlir.lower_fun(narrowed, primitive.multiple_results))
    return twin
