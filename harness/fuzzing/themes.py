"""The kinds of operation that compilers merge or reorder, and how often a chain is made of each pair."""

from typing import NamedTuple

from jax_conformance.harness.fuzzing.operations.elementwise import COMPARISONS, RIGHT_SHIFTS, SHIFTS

Names = tuple[str, ...]

_LINEAR = ("add", "sub", "neg", "mul")
_QUOTIENTS = ("div", "rem")
_ORDER = ("max", "min", "clamp", "abs", "neg", "sign", "select_n")
_LOGIC = ("and", "or", "xor", "not")
_POWERS = ("integer_pow", "square", "sqrt", "rsqrt", "pow", "exp", "log")
_CONVERT = "convert_element_type"
_CONVERSIONS = (_CONVERT, "bitcast_convert_type", "floor", "ceil", "round")
_MOVES = ("reshape", "transpose", "broadcast_in_dim", "rev")
_CUTS = ("slice", "pad", "concatenate", "rev")
_INDEXING = ("dynamic_slice", "dynamic_update_slice", "gather", "scatter")
_ALONG_AN_AXIS = ("cumulative", "sort", "top_k", "argmax")
_WINDOWS = ("reduce_window", "conv_general_dilated")
_COMBINING = ("reduce", "dot_general", *_ALONG_AN_AXIS, *_WINDOWS)
_CONTROL = ("cond", "while", "scan")
_SCALAR = (*_LINEAR, *_QUOTIENTS, *_ORDER, *_LOGIC, *SHIFTS, *_POWERS, _CONVERT)
_STRUCTURED = (*_MOVES, *_CUTS, *_INDEXING, *_COMBINING)


class Theme(NamedTuple):
    """The first kinds feed the second, and those the first again. No names stand for any operation."""

    first: Names
    second: Names
    lengths: tuple[int, ...] = (2, 2, 3)
    # How often an operation is followed by itself.
    repeats: float = 0.25
    # How often the first operand is a constant, or an iota.
    constant_start: float = 0.06
    # Whether the first operation is done twice, and the two results are joined.
    is_twinned: bool = False
    # How often a constant is an earlier one, or is related to it.
    reuse: float = 0.3


_INVERSES = (
    (("shift_left",), RIGHT_SHIFTS),
    (RIGHT_SHIFTS, ("shift_left",)),
    (("mul",), _QUOTIENTS),
    (("div", "add", "sub"), ("mul", "sub", "add")),
    (("pad", "concatenate"), ("slice",)),
    (("pad", "concatenate"), ("slice", "rev", "transpose", "reduce")),
    (("broadcast_in_dim",), ("reduce", "slice", "reshape", "dot_general")),
    (("dynamic_update_slice",), ("dynamic_slice",)),
    (("reshape", "transpose"), ("reshape", "transpose")),
)
# An elementwise operation adds little to the time of compiling, so those chains are longer.
_LONG = (2, 3, 3, 4)
THEMES = {
    Theme(_LINEAR, (*_LINEAR, "div", "abs", "masked"), lengths=_LONG): 3,
    Theme(("mul", "add", *_QUOTIENTS), ("mul", *_QUOTIENTS), lengths=_LONG): 4,
    Theme((*_LINEAR, "abs", "div", "max", "min", _CONVERT), COMPARISONS, lengths=(2,)): 5,
    Theme((_CONVERT,), (_CONVERT, *COMPARISONS), lengths=(2,)): 4,
    Theme((*_CONVERSIONS, *_LINEAR), _CONVERSIONS, lengths=_LONG): 3,
    Theme(_ORDER, _ORDER, lengths=_LONG): 4,
    Theme((*_LOGIC, *SHIFTS), (*_LOGIC, *SHIFTS, "add", "neg"), lengths=_LONG): 4,
    Theme(COMPARISONS, (*_LOGIC, "select_n", _CONVERT)): 4,
    Theme((*_POWERS, "neg", "abs"), (*_POWERS, "abs", "div")): 4,
    Theme(_SCALAR, (), lengths=(2,), repeats=1): 4,
    Theme(_STRUCTURED, (), lengths=(2,), repeats=1): 6,
    Theme((*_MOVES, "slice"), (*_MOVES, *_CUTS)): 5,
    Theme(_CUTS, _CUTS): 5,
    Theme((*_MOVES, *_CUTS), ("reduce",), lengths=(2,)): 3,
    Theme((*_LINEAR, "abs", _CONVERT, "select_n"), ("reduce",), lengths=(2,)): 3,
    Theme((*_MOVES, "neg", "mul", "concatenate"), ("dot_general",), lengths=(2,)): 3,
    Theme(("pad", "rev", "transpose", "add"), _WINDOWS, lengths=(2,)): 4,
    Theme(("rev", "neg", "sort"), _ALONG_AN_AXIS, lengths=(2,)): 3,
    Theme((*_COMBINING, *_INDEXING), ("slice", "slice", "rev", "transpose"), lengths=(2,)): 2,
    Theme((*_INDEXING, "broadcast_in_dim", "pad", "slice", "neg", "abs"), _INDEXING, lengths=(2,)): 5,
    Theme(_STRUCTURED, (), lengths=(1,), constant_start=1): 5,
    Theme((*COMPARISONS, *_QUOTIENTS, _CONVERT), (), lengths=(1,), constant_start=1): 1.5,
    Theme(_CONTROL, (), lengths=(1,)): 6,
    Theme((*_SCALAR, *COMPARISONS), (), lengths=(1,), is_twinned=True): 8,
    Theme(_STRUCTURED, (), lengths=(1,), is_twinned=True): 5,
    Theme((), ()): 4,
    **{Theme(first, second, lengths=(2,), repeats=0, reuse=0.7): 1 for first, second in _INVERSES},
}
