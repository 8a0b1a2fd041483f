"""Finds the rule of a primitive by its jaxpr name."""

import importlib
import pkgutil
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.accuracy import Widening, current_widening
from jax_conformance.harness.model.errors import HarnessError
from jax_conformance.harness.semantics import rules
from jax_conformance.harness.semantics.rule import Oracle, Rule, Rules, Unjudged
from jax_conformance.harness.semantics.widening import excess_in, widened

# In `operand_dtypes`, the name of every typed PRNG key. Its kind is "k".
KEY = "key"

USER_RULES: dict[str, Rule] = {}


@cache
def built_in_rules() -> Rules:
    """Every module of `rules` may have a table `RULES`. Several may define one primitive for other kinds."""
    merged: dict[str, Any] = {}
    for module in pkgutil.walk_packages(rules.__path__, f"{rules.__name__}."):
        for name, rule in getattr(importlib.import_module(module.name), "RULES", {}).items():
            if name in merged and not _are_for_other_kinds(merged[name], rule):
                raise HarnessError(f"{module.name} defines {name} a second time")
            merged[name] = {**merged[name], **rule} if name in merged else rule
    return merged


def _are_for_other_kinds(first: Any, second: Any) -> bool:
    if isinstance(first, Rule) or isinstance(second, Rule):
        return False
    return set("".join(first)).isdisjoint("".join(second))


def register_rule(primitive: str, rule: Rule) -> None:
    """Defines a primitive of your own, by its jaxpr name."""
    if not isinstance(primitive, str) or not isinstance(rule, Rule):
        raise HarnessError("call register_rule(NAME, Rule(...)), where NAME is the primitive's name")
    if primitive in built_in_rules():
        raise HarnessError(f"{primitive} has a rule already")
    if not (rule.contract or (rule.reference and rule.bound is not None)):
        raise HarnessError(f"the rule of {primitive} judges nothing; give it a reference or a contract")
    USER_RULES[primitive] = rule


def has_rule(primitive: str) -> bool:
    return primitive in USER_RULES or primitive in built_in_rules()


def oracle_for(primitive: str, /, *operand_dtypes: str, **params: Any) -> Oracle:
    """The rule of a primitive, for operands of these dtypes and these jaxpr params."""
    oracle = _usual_oracle(primitive, *operand_dtypes, **params)
    return with_figures(oracle, primitive, operand_dtypes[0], params) if operand_dtypes else oracle


def with_figures(oracle: Oracle, primitive: str, dtype: str, params: Mapping[str, Any]) -> Oracle:
    """The same oracle, unless a device's figures are in force and widen its bound."""
    if not (widening := current_widening()) or dtype not in dtypes.INEXACT:
        return oracle
    own = Widening(widening.accuracy)
    if not (tolerance := widened(own, _usual_oracle, oracle, primitive, dtype, params)):
        return oracle
    widening.entries |= own.entries
    return replace(oracle, tolerance=tolerance, usual=oracle, widened_by=frozenset(own.entries))


def excess(primitive: str, dtype: str) -> float:
    """In eps: what the device's figures add to a primitive's error on ordinary arguments. Mostly nothing."""
    if not (widening := current_widening()) or dtype not in dtypes.INEXACT:
        return 0.0
    return excess_in(widening, _usual_oracle, primitive, dtype)


def excess_of_program() -> float:
    """The same as a relative error, summed over the primitives of the program that is being judged."""
    uses = widening.uses if (widening := current_widening()) else {}
    return sum(
        max(
            (excess(name, each) * dtypes.eps(each) for each in uses[name] if each in dtypes.INEXACT),
            default=0.0,
        )
        for name in uses
    )


def _usual_oracle(primitive: str, /, *operand_dtypes: str, **params: Any) -> Oracle:
    rule = USER_RULES.get(primitive) or built_in_rules().get(primitive)
    if rule is None:
        raise Unjudged(f"{primitive} has no rule")
    if not isinstance(rule, Rule):
        kind = "k" if operand_dtypes[0] == KEY else dtypes.kind(operand_dtypes[0])
        if not (rule := next((each for kinds, each in rule.items() if kind in kinds), None)):
            raise Unjudged(f"{primitive} has no rule for {operand_dtypes[0]}")
    return Oracle.of(rule, {**params, "operand_dtypes": operand_dtypes})
