"""Options for the device's compiler, as `jax.jit` takes them."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from jax_conformance.harness.model.errors import UsageError

# XLA's numbers for them. JAX 0.10 has no public names for these.
_EFFORT_LEVELS = {"o0": 9, "o1": 19, "o2": 29, "o3": 39}
_TAKE_A_LEVEL = ("optimization_level", "memory_fitting_level")
_SWITCHES = {"true": True, "false": False}


def option_in(text: str) -> tuple[str, Any]:
    """`NAME=VALUE`, or a flag as `XLA_FLAGS` has it. Raises UsageError."""
    if not (match := re.fullmatch(r"-*([A-Za-z]\w*)\s*(?:=\s*(.*))?", text.strip(), re.ASCII)):
        raise UsageError(f"{text!r} is not NAME=VALUE")
    name, value = match[1], "true" if match[2] is None else match[2]
    if name in _TAKE_A_LEVEL:
        if value.lower() not in _EFFORT_LEVELS:
            raise UsageError(f"{name} is O0, O1, O2 or O3, and not {value!r}")
        return name, _EFFORT_LEVELS[value.lower()]
    for number in (int, float) if re.fullmatch(r"[-+.\de]+", value) else ():
        with suppress(ValueError):
            return name, number(value)
    return name, _SWITCHES.get(value.lower(), value)


def spelled(texts: Iterable[str]) -> list[str]:
    """Those that count, in one order."""
    return sorted({option_in(text)[0]: text for text in texts}.values())


def options_in(texts: Iterable[str]) -> dict[str, Any]:
    """The last of a name counts."""
    return dict(sorted(dict(map(option_in, texts)).items()))
