"""Version ranges as sets of JAX's releases, so that a run on one release changes nothing for the others."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from jax_conformance.harness.tables.drafting.clauses import Clause


@dataclass(frozen=True)
class Releases:
    # In order. The first and the last also stand for all that lie beyond them.
    known: list[Version]

    @classmethod
    def up_to(cls, met: Collection[Version]) -> "Releases":
        """Those that were met, and the earlier patches of each."""
        patches = {Version(f"{each.major}.{each.minor}.{n}") for each in met for n in range(each.micro + 1)}
        return cls(sorted(patches))

    def of(self, clause: Clause) -> set[Version]:
        return set(filter(SpecifierSet(clause.get("jax", "")).contains, self.known))

    def limited(self, clause: Clause, held: Collection[Version]) -> Clause:
        """The clause for just these releases, of which there must be one."""
        if held == self.of(clause):
            return clause
        first, end = self.known.index(min(held)), self.known.index(max(held)) + 1
        limits = [f">={_short(each)}" for each in self.known[first : first + 1] if first]
        limits += [f"<{_short(each)}" for each in self.known[end : end + 1]]
        if len(limits) == 2 and len(held) == 1:
            limits = [f"=={min(held)}"]
        limits += [f"!={each}" for each in self.known[first:end] if each not in held]
        return _on_any_release(clause) | ({"jax": ",".join(limits)} if limits else {})

    def joined(self, parts: Iterable[tuple[int, Clause, set[Version]]]) -> list[tuple[int, Clause]]:
        """Takes clauses with their places and releases. Those that differ only in releases become one."""
        distinct: list[tuple[int, Clause, set[Version]]] = []
        for place, clause, held in parts:
            if twin := next((x for x in distinct if _on_any_release(x[1]) == _on_any_release(clause)), None):
                twin[2].update(held)
            else:
                distinct.append((place, clause, set(held)))
        return [(place, self.limited(clause, held)) for place, clause, held in distinct if held]


def _on_any_release(clause: Clause) -> Clause:
    return {key: value for key, value in clause.items() if key != "jax"}


def _short(release: Version) -> str:
    return str(release).removesuffix(".0")
