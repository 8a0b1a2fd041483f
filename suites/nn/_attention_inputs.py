"""Inputs of attention. Each is a change to standard normal operands, a random mask and random lengths."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator

from jax_conformance import dtypes
from jax_conformance.suites.nn._attention import Attention
from jax_conformance.suites.nn._judging import Arguments, Inputs, rounded
from jax_conformance.suites.nn._rows import late_mask, one_in_each, random_mask

Args = dict[str, Any]
Change = Callable[[Attention, Generator, Args], Args]


def _profile(logits: Callable[[int], Any]) -> Change:
    """Adds `logits(S)` to every query's logits, through the first feature."""

    def change(call: Attention, rng: Generator, args: Args) -> Args:
        query, key = args["query"].copy(), args["key"].copy()
        query[..., 0] = 4
        key[..., 0] = np.reshape(logits(call.keys), (-1, 1)) / (4 * (call.factor or 1))
        return {"query": query, "key": key}

    return change


def _huge(call: Attention, rng: Generator, args: Args) -> Args:
    """The logits are near 1e12, or past the range of float16."""
    size = min(1e6, 2 * dtypes.huge(call.dtype) ** 0.5)
    return {"query": size * args["query"], "key": size * args["key"]}


def _huge_negative(call: Attention, rng: Generator, args: Args) -> Args:
    """Every logit is below the finite value with which a kernel may fill masked places."""
    huge = _huge(call, rng, args)
    return {"query": np.abs(huge["query"]), "key": -np.copysign(huge["key"], call.factor)}


def _large_values(call: Attention, rng: Generator, args: Args) -> Args:
    """Their mean fits float16, and their sum does not."""
    size = min(dtypes.huge(call.dtype) / 4, 1e30)
    return {"query": args["query"] / 8, "value": size * rng.uniform(0.5, 1, args["value"].shape)}


def _nan_query(call: Attention, rng: Generator, args: Args) -> Args:
    """It spoils its own output and no other."""
    query = args["query"].copy()
    query.flat[rng.integers(query.size)] = np.nan
    return {"query": query}


def _large_under_mask(call: Attention, rng: Generator, args: Args) -> Args:
    """In keys and values that no query sees, and in the bias of masked places."""
    changed = {}
    if call.mask:
        changed["mask"] = args["mask"] & (np.arange(call.keys) % 3 != 1)
    visible, large = call.visible(args | changed), min(dtypes.huge(call.dtype) / 256, 1e15)
    is_seen = visible.any(2).reshape(len(visible), call.key_heads, -1, call.keys).any(2)
    for name in ("key", "value"):
        changed[name] = np.where(
            call.by_position(is_seen[..., None]), args[name], large * np.sign(args[name])
        )
    if call.bias:
        shared = tuple(axis for axis, letter in enumerate(call.bias) if letter == "1")
        is_used = visible.any(shared).reshape(args["bias"].shape)
        changed["bias"] = np.where(is_used, args["bias"], 0.9 * dtypes.huge(call.dtype))
    return changed


def _mask(draw: Callable[..., Any]) -> Change:
    return lambda call, rng, args: {"mask": draw(rng, args["mask"].shape)}


def _additive_mask(draw: Callable[..., Any]) -> Change:
    return lambda call, rng, args: {"bias": np.where(draw(rng, args["bias"].shape), args["bias"], -np.inf)}


def _extreme_lengths(call: Attention, rng: Generator, args: Args) -> Args:
    """One position, or all of them."""
    members = np.arange(call.batch or 1)
    return {
        "query_seq_lengths": np.where(members % 2, 1, call.queries),
        "key_value_seq_lengths": np.where(members % 2, call.keys, 1),
    }


SMOOTH: dict[str, Change] = {
    "normal": lambda call, rng, args: {},
    # An output is then the plain mean of the visible values, and one key too many shows.
    "equal": lambda call, rng, args: {"query": 0 * args["query"]},
    "peaked": lambda call, rng, args: {"query": 8 * args["query"]},
    "rising": _profile(lambda keys: np.linspace(-15, 15, keys)),
    "late_maximum": _profile(lambda keys: np.where(np.arange(keys) == keys - 1, np.log(keys) + 1, 0)),
    "far_below": _profile(lambda keys: np.full(keys, -128)),
    "huge": _huge,
}
# Only for values.
OTHERS: dict[str, Change] = {
    "falling": _profile(lambda keys: np.linspace(120, -120, keys)),
    "huge_negative": _huge_negative,
    "large_values": _large_values,
    "nan_query": _nan_query,
}


def _changes(call: Attention) -> dict[str, Change]:
    changes = dict(SMOOTH)
    if call.mask or call.lengths or call.causal or call.window is not None:
        changes["large_under_mask"] = _large_under_mask
    if call.mask:
        changes |= {"leading_masked": _mask(late_mask), "one_unmasked": _mask(one_in_each)}
    if call.bias:
        changes["minus_infinity"] = _additive_mask(random_mask)
        changes["leading_minus_infinity"] = _additive_mask(late_mask)
    if call.lengths:
        changes["extreme_lengths"] = _extreme_lengths
    return changes


def _held(call: Attention, values: np.ndarray) -> np.ndarray:
    return dtypes.cast(rounded(values, call.narrow), call.dtype)


def _draw(call: Attention, change: Change, rng: Generator) -> Arguments:
    args: Args = {name: rng.standard_normal(shape) for name, shape in call.varied.items()}
    if call.mask:
        args["mask"] = random_mask(rng, call.shape(call.mask))
    for name, size in {"query_seq_lengths": call.queries, "key_value_seq_lengths": call.keys}.items():
        if name in call.names:
            args[name] = rng.integers(size // 3, size, call.batch or 1) + 1
    args |= change(call, rng, args)
    fixed = [
        args[name].astype(bool if name == "mask" else np.int32) for name in call.names[len(call.varied) :]
    ]
    return *(_held(call, args[name]) for name in call.varied), *fixed


def _draw_with_directions(call: Attention, change: Change, rng: Generator) -> Arguments:
    args = _draw(call, change, rng)
    tangents = [_held(call, rng.standard_normal(shape)) for shape in call.varied.values()]
    # An output that JAX leaves open must not enter the gradients.
    is_open = call.by_position(call.has_no_key(dict(zip(call.names, map(dtypes.widen, args), strict=True))))
    return *args, *tangents, _held(call, np.where(is_open, 0, rng.standard_normal(args[0].shape)))


def for_values(call: Attention) -> Inputs:
    return {name: partial(_draw, call, change) for name, change in (_changes(call) | OTHERS).items()}


def for_derivatives(call: Attention) -> Inputs:
    return {name: partial(_draw_with_directions, call, change) for name, change in _changes(call).items()}
