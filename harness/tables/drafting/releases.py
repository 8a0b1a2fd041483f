"""Version ranges of clauses, as a run on one more release of JAX corrects them."""

from collections.abc import Collection

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from jax_conformance.harness.tables.drafting.clauses import Clause


def sides(release: Version, seen_on: Collection[Version]) -> tuple[str, str]:
    """The range that keeps the releases on which a fault was seen and not this one, and the rest."""
    name = str(release).removesuffix(".0")
    if not any(each > release for each in seen_on):
        return f"<{name}", f">={name}"
    if not any(each < release for each in seen_on):
        return f">{release}", f"<={release}"
    return f"!={release}", f"=={release}"


def limited_to(clause: Clause, versions: str) -> Clause:
    """`versions` is narrower than any limit that the clause has on the same side, and replaces it."""
    limits = sorted(map(str, SpecifierSet(clause.get("jax", ""))))
    kept = [each for each in limits if each[0] != versions[0] or each[0] == "!"]
    return clause | {"jax": ",".join(sorted([*kept, versions], key=lambda each: each[0] != ">"))}
