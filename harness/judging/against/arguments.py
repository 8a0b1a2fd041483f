"""Arguments of the given shapes that break kernels, with the structure of the given ones."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from jax_conformance.harness.judging.programs.spread import rms
from jax_conformance.harness.model import dtypes, formats, inputs
from jax_conformance.harness.model.inputs import Family
from jax_conformance.harness.semantics.rule import Arrays

GIVEN = "as given"
# Fewer elements may share a sign, or be in order, by chance.
TELLING = 8
# An additive mask is at least this far below zero.
MASKING = -1e4
# More zeros than this share are a pattern, such as a triangle or padding.
PATTERN = 0.1
# Outliers are tried in further places while the inputs so far hold fewer elements than this.
ELEMENTS_FOR_OUTLIERS, MOST_OUTLIER_DRAWS = 2**18, 32
MOST_ALONE = 4
# `exp` leaves the range of float32 before 128, and 2^15 is past the finite values that stand for -inf.
# A product of two huge arguments stays short of the -1e9 that masks often have.
_FOR_ALL = (
    *(
        inputs.normal,
        inputs.shifted(3),
        inputs.scaled(4),
        inputs.with_ties,
        inputs.with_zeros,
        inputs.zero_rows,
    ),
    *(inputs.uneven_rows, inputs.rising, inputs.falling, inputs.large_mean, inputs.scaled(2**-9)),
    *(inputs.shifted(-16), inputs.shifted(128), inputs.shifted(-128), inputs.scaled(2**8), inputs.small),
)
# For the first argument and the others: products far below zero, and then equal weights on terms of one
# sign, on which a narrow accumulator stalls.
_UNLIKE = (
    *((inputs.shifted(by), inputs.shifted(-by)) for by in (1.5, 6, 128)),
    (inputs.scaled(2**-9), inputs.shifted(3)),
)
# Around 1000 bfloat16 still has a spread, and a variance from float32's mean square loses most of it.
_ALONE = (inputs.shifted(-(2**15)), inputs.scaled(2**17), inputs.scaled(2**-17), inputs.shifted(1000))

# For the places of some arguments, the family that each is drawn from.
Recipe = Mapping[int, Family]


def _changed(scalar: np.ndarray) -> Family:
    """It may be a rate or a probability, so it stays near."""
    return Family(
        "changed", "fc", lambda rng, shape, dtype: 0.75 * dtypes.widen(scalar) + 0.25 * (scalar == 0)
    )


def is_varied(x: np.ndarray) -> bool:
    """An array of two values is a mask."""
    if not dtypes.is_inexact(x.dtype) or not x.size or not np.isfinite(x).any():
        return False
    wide = dtypes.widen(x).ravel()
    others = wide[wide != wide[0]]
    return not (x.size > 2 and others.size and (others == others[0]).all())


@dataclass(frozen=True, eq=False)
class Structure:
    given: np.ndarray

    @cached_property
    def wide(self) -> np.ndarray:
        return dtypes.widen(self.given)

    @cached_property
    def is_constant(self) -> bool:
        return bool((self.wide == self.wide.flat[0]).all())

    @cached_property
    def is_kept(self) -> np.ndarray:
        x = self.wide
        is_zero = (x == 0) & (np.mean(x == 0) > PATTERN and not self.is_constant)
        is_mask = (x.real <= MASKING) & (
            np.abs(x[x.real > MASKING]).max(initial=np.inf * self.is_constant) < 100
        )
        return np.asarray(~np.isfinite(x) | is_zero | is_mask)

    @cached_property
    def sign(self) -> int:
        x = self.wide[~self.is_kept]
        if x.dtype.kind == "c" or not x.any():
            return 0
        return int((x >= 0).all()) - int((x <= 0).all())

    @cached_property
    def is_fraction(self) -> bool:
        return self.sign > 0 and not self.is_constant and bool(self.wide.max() <= 1)

    @cached_property
    def sums_to_one(self) -> bool:
        return self.is_fraction and np.allclose(self.wide.sum(-1), 1, 4 * dtypes.eps(self.given.dtype) ** 0.5)

    @cached_property
    def order(self) -> int:
        if self.given.size < TELLING or self.is_constant or self.wide.dtype.kind == "c":
            return 0
        before, after = self.wide[..., :-1], self.wide[..., 1:]
        return int((before <= after).all()) - int((before >= after).all())

    @cached_property
    def is_symmetric(self) -> bool:
        x = self.wide
        is_square = x.ndim > 1 and x.shape[-1] == x.shape[-2] > 1 and not self.is_constant
        return is_square and np.allclose(x, x.conj().mT, 4 * dtypes.eps(self.given.dtype), 1e-7 * rms(x))

    @cached_property
    def is_definite(self) -> bool:
        is_plain = self.is_symmetric and np.isfinite(self.wide).all()
        return bool(is_plain and (np.linalg.eigvalsh(self.wide) > 0).all())

    def projected(self, x: np.ndarray, fill: float) -> np.ndarray:
        """A direction in which the argument may change."""
        if self.is_symmetric:
            x = (dtypes.widen(x) + dtypes.widen(x).conj().mT) / 2
        return np.where(self.is_kept, fill, dtypes.widen(x)) if self.is_kept.any() else x

    def imposed(self, x: np.ndarray, *, keeps_fractions: bool) -> np.ndarray:
        x = dtypes.widen(x)
        if x.size == 1:
            return formats.held(dtypes.cast(x, self.given.dtype))
        if self.sign:
            x = np.where(x == 0, self.wide, self.sign * np.abs(x))
        if self.is_fraction and keeps_fractions:
            x = x / (1 + x)
        if self.order:
            x = self.order * np.sort(self.order * x)
        if self.is_symmetric:
            x = (x + x.conj().mT) / 2
        x = np.where(self.is_kept, self.wide, x)
        if self.is_definite:
            # No eigenvalue is larger than the Frobenius norm.
            x = x + 1.5 * np.linalg.norm(x, axis=(-2, -1), keepdims=True) * np.eye(x.shape[-1])
        if self.sums_to_one:
            x = x / x.sum(-1, keepdims=True)
        return formats.held(dtypes.cast(x, self.given.dtype))


class HardArguments:
    def __init__(self, given: Arrays, names: Mapping[int, str]) -> None:
        """`names` has those that are varied, by their places."""
        self.given, self.names = given, names
        self.structures = {place: Structure(given[place]) for place in names}
        self.has_fractions = any(each.is_fraction for each in self.structures.values())

    @property
    def ordinary(self) -> Recipe:
        return {place: inputs.normal for place in self.names if self.given[place].size > 1}

    def recipes(self) -> Iterator[tuple[str, Recipe]]:
        """Each with its name. The plainer ones come first, since the first that fails is reported."""
        scalars = [place for place in self.names if self.given[place].size == 1]
        for place in scalars[:MOST_ALONE]:
            yield f"{self.names[place]} changed", {place: _changed(self.given[place])}
        places = sorted(self.names.keys() - scalars, key=lambda place: (-self.given[place].size, place))
        yield from self._of_arrays(places) if places else ()

    def _of_arrays(self, places: Sequence[int]) -> Iterator[tuple[str, Recipe]]:
        """The largest comes first."""
        for family in _FOR_ALL:
            yield family.name, dict.fromkeys(places, family)
        largest, first = self.given[places[0]], min(places)
        for axis in range(-largest.ndim, -1):
            if largest.shape[axis] > TELLING:
                yield f"outliers along axis {axis}", dict.fromkeys(places, inputs.outliers(axis, 0))
        needed = -(-(largest.shape[-1] ** 2) // largest.size)
        for draw in range(min(needed, MOST_OUTLIER_DRAWS, 2 + ELEMENTS_FOR_OUTLIERS // largest.size)):
            yield f"outliers#{draw + 1}", {places[0]: inputs.outliers(-1, draw)}
        for own, others in _UNLIKE if len(places) > 1 else ():
            name = f"{self.names[first]} {own.name}, the others {others.name}"
            yield name, dict.fromkeys(places, others) | {first: own}
        for place, family in product(sorted(places[:MOST_ALONE]), _ALONE):
            yield f"{self.names[place]} {family.name}", {place: family}

    def drawn(self, recipe: Recipe, rng: np.random.Generator, *, keeps_fractions: bool) -> Arrays:
        """Values from 0 to 1 may be any positive ones, or else gates that the reference needs below 1."""
        args = list(self.given)
        for place, family in recipe.items():
            values = family.draw(rng, args[place].shape, args[place].dtype.name)
            args[place] = self.structures[place].imposed(values, keeps_fractions=keeps_fractions)
        return args
