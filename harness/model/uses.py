"""What a case's traced program uses, and the features that a backend may lack."""

import fnmatch
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

# For each jaxpr primitive, the dtypes of its operands and results.
Uses = Mapping[str, Sequence[str]]
# Stands for the program's own arguments and results, which no equation need touch.
ARGUMENT = "argument"
COMPLEX = "complex*"
Globs = tuple[str, ...]

_FUNCTIONS = {
    **{name: f"bitwise_{name}" for name in ("and", "or", "xor", "not")},
    **{f"reduce_window_{name}": "reduce_window" for name in ("sum", "max", "min")},
    "regularized_incomplete_beta": "betainc",
    "while": "while_loop",
    "geqrf": "qr",
}


def function_of(primitive: str) -> str:
    """The public function whose cases are about a jaxpr primitive."""
    return _FUNCTIONS.get(primitive, primitive.replace("-", "_"))


@cache
def _pattern(globs: Globs) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, globs)))


def any_glob(globs: Globs, text: str) -> bool:
    """Globs are held in lower case."""
    return bool(globs and _pattern(globs).match(text.lower()))


@dataclass(frozen=True, order=True)
class Feature:
    """A primitive, a dtype, or a primitive in a dtype. Each side is globs, and an empty one is any."""

    primitives: Globs = ()
    dtypes: Globs = ()

    def found_in(self, uses: Uses) -> list[str]:
        """What it fits in a program, such as "sort", "complex64" or "sin in float64"."""
        pairs = [
            (primitive, dtype)
            for primitive, dtypes in uses.items()
            if not self.primitives or any_glob(self.primitives, primitive)
            for dtype in dtypes
            if not self.dtypes or any_glob(self.dtypes, dtype)
        ]
        names = (
            Feature((primitive,) if self.primitives else (), (dtype,) if self.dtypes else ())
            for primitive, dtype in pairs
        )
        return sorted(set(map(str, names)))

    def parts(self) -> list["Feature"]:
        """One for each of its dtypes."""
        return [Feature(self.primitives, (dtype,)) for dtype in self.dtypes] or [self]

    def __str__(self) -> str:
        return " in ".join(", ".join(side) for side in (self.primitives, self.dtypes) if side)


def features_in(uses: Uses) -> set[Feature]:
    """Each single primitive, dtype, and pair of the two. The complex types also count as one."""
    found = set()
    for primitive, dtypes in uses.items():
        for dtype in (*dtypes, *(COMPLEX for name in dtypes if name.startswith("complex"))):
            found.add(Feature(dtypes=(dtype,)))
            if primitive != ARGUMENT:
                found |= {Feature((primitive,)), Feature((primitive,), (dtype,))}
    return found
