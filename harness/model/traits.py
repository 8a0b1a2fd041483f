"""What sets a program apart, as a set of words. The traits of a shrunk program name its cause.

A trait is a primitive or one of FAMILIES; `abs>ge` or `constant>ge` for what makes an operand; `ge:float` for
one of QUALITIES; or one of the words below. Shrinking moves a program towards one that has none but its
primitives: small, in int32, with arguments for operands and with params that change nothing.
"""

from collections.abc import Iterable
from typing import Any

SHARDED = "sharded"
DONATED = "donated"
CONSTANT = "constant"
# Some array is split into shards of unequal sizes.
UNEVEN = "uneven"
# An operand is an absolute value or a square, and yet is negative or NaN.
FALSE_MAGNITUDE = "false-magnitude"
# The device gives what it would if integers stopped at their limits.
SATURATES = "saturates"
# Each of these is the whole cause, whichever operations show it.
ASSUMPTIONS = frozenset({FALSE_MAGNITUDE, SATURATES})
# The value at which a param changes nothing.
NEUTRAL: dict[str, Any] = {
    **dict.fromkeys(("padding", "padding_config", "start_indices"), 0),
    **dict.fromkeys(("strides", "window_strides", "window_dimensions", "reps", "unroll"), 1),
    **dict.fromkeys(("base_dilation", "window_dilation", "lhs_dilation", "rhs_dilation"), 1),
    **dict.fromkeys(("feature_group_count", "batch_group_count"), 1),
    **dict.fromkeys(("reverse", "indices_are_sorted", "unique_indices"), False),
}
# Primitives that take the same operands and params. A fault may be in what they have in common.
FAMILIES = {
    "binary": ("add", "max", "sub", "mul", "min", "add_any", "div", "rem", "and", "or", "xor"),
    "unary": ("neg", "abs", "sign", "square", "not", "floor", "ceil"),
    "comparison": ("lt", "ge", "ne", "gt", "le", "eq"),
    "reduction": tuple(f"reduce_{op}" for op in ("sum", "max", "min", "prod", "and", "or", "xor")),
    "cumulative": ("cumsum", "cummax", "cummin", "cumprod"),
    "pooling": ("reduce_window_sum", "reduce_window_max", "reduce_window_min"),
    "scattering": ("scatter-add", "scatter-max", "scatter-min", "scatter-mul", "scatter-sub", "scatter"),
}
FAMILY_OF = {name: family for family, names in FAMILIES.items() for name in names}
Traits = frozenset[str]
# Narrow is under 32 bits. A large array has an axis of 16 or more, and a long one of over 128.
_OF_TYPES = ("unsigned", "float", "complex", "narrow", "4-bit", "float8", "64-bit", "empty", "large", "long")
# zero: a first operand of float zeros. lowest: the least value of a signed type. wraps: an integer product
# or convolution overflows. clamped, outside: an index is out of range. short: a loop of at most one trip.
_OF_VALUES = ("non-finite", "zero", "lowest", "wraps", "clamped", "outside", "short")
# returned: an operand is both an argument and an output. A param that is not neutral goes by its own name,
# but padding is "cropping", "padding" or "interior".
QUALITIES = {*_OF_TYPES, *_OF_VALUES, "same-operand", "returned", "cropping", "interior", *NEUTRAL}


def mode_traits(*, is_sharded: bool, donates: bool) -> set[str]:
    """Those of how a program is called, which its graph does not show."""
    traits = set()
    if is_sharded:
        traits.add(SHARDED)
    if donates:
        traits.add(DONATED)
    return traits


def essential(traits: Iterable[str], incidental: Iterable[str]) -> Traits:
    """The fewest words that say as much. An incidental primitive gives way to its family."""
    traits, generic = set(traits), {FAMILY_OF[name] for name in incidental}
    if traits & ASSUMPTIONS:
        return frozenset(traits & {*ASSUMPTIONS, SHARDED, DONATED})
    dropped = {*incidental, *(set(FAMILIES) - generic)}
    kept = {trait for trait in traits if dropped.isdisjoint(primitives_in(trait))}
    implied = {name for trait in kept for name in primitives_in(trait) if name != trait}
    return frozenset(kept - implied)


def primitives_in(trait: str) -> list[str]:
    return trait.partition(":")[0].split(">")


def structure_of(traits: Iterable[str]) -> set[tuple[str, ...]]:
    """Which kinds of operation there are, and which feeds which."""
    parts = {
        tuple(FAMILY_OF.get(name, name) for name in primitives_in(trait))
        for trait in set(traits) - ASSUMPTIONS
    }
    return parts | {(name,) for part in parts for name in part}


def explains(cause: Traits, shrunk: Traits) -> bool:
    """Whether a shrunk program, of which these are all the traits, shows that cause and no other.

    Had it needed no further operation, shrinking would have cut that off. On a mesh, though, one may be
    there only to pass a sharding on.
    """
    return cause <= shrunk and (
        not cause.isdisjoint({SHARDED, *ASSUMPTIONS}) or structure_of(shrunk) == structure_of(cause)
    )
