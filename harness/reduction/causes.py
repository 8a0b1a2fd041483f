"""Says which shrunk faults have one cause, and which of them a table knows."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from jax_conformance.harness.judging.sources.attempts import Fault
from jax_conformance.harness.model.measures import PROTOCOL_CHECKS
from jax_conformance.harness.model.observations import Failure
from jax_conformance.harness.model.traits import FAMILY_OF, Traits, explains, primitives_in, structure_of
from jax_conformance.harness.semantics.rule import Arrays
from jax_conformance.harness.tables.drafting.messages import stated_cause
from jax_conformance.harness.tables.schema import Limitation, Match


@dataclass(frozen=True)
class Shrunk:
    # The number of the program that first failed.
    index: int
    fault: Fault
    expected: Arrays
    # Without splats and sharding constraints.
    operations: int
    primitives: Sequence[str]
    dtypes: Sequence[str]
    # All of its traits, and the fewest that say what the fault needs.
    traits: Traits
    cause: Traits
    known: str | None = None
    # The entries whose `program` clauses fit it, each with whether it is within its bounds.
    programs_known: Mapping[str, bool] = field(default_factory=dict)
    # Whether it passed when it was run again.
    is_intermittent: bool = False
    stablehlo: str = ""
    # Of wrong values: the failure of the same operations, before their sizes and values were shrunk.
    fullest: Failure | None = None


@dataclass
class Finding:
    """The first is the smallest."""

    examples: list[Shrunk] = field(default_factory=list)

    @property
    def known(self) -> str | None:
        """A table must know every form of it."""
        names = [each.known for each in self.examples]
        return names[0] if all(names) else None

    @property
    def forms(self) -> list[Traits]:
        """The fewest sets of traits that cover its examples. Those that a table lacks come first."""
        forms: list[Traits] = []
        for example in sorted(self.examples, key=lambda each: bool(each.known)):
            if not any(explains(form, example.traits) for form in forms):
                forms.append(example.cause)
        return forms

    @property
    def shown(self) -> Shrunk:
        return next((each for each in self.examples if not each.known), self.examples[0])


def symptom(failure: Failure) -> tuple[str, str]:
    """What must stay the same while a program is shrunk."""
    safety_check = failure.check if failure.check in PROTOCOL_CHECKS else ""
    return failure.kind, safety_check or stated_cause(failure.kind, failure.message)


def _has_cause_of(first: Shrunk, second: Shrunk) -> bool:
    if first.known and first.known == second.known:
        return True
    kind, words = symptom(first.fault.failure)
    if (kind, words) != symptom(second.fault.failure):
        return False
    if not words:
        return explains(first.cause, second.traits)
    # A failed check is one line of a compiler, whereas an exception's words may be those of any refusal.
    families = [{FAMILY_OF.get(name, name) for name in each.primitives} for each in (first, second)]
    return kind == "crash" or families[0] <= families[1]


def merged(faults: Iterable[Shrunk]) -> list[Finding]:
    """In the order in which they were first met."""
    findings: list[Finding] = []
    for fault in sorted(faults, key=lambda each: (each.operations, len(each.cause), each.index)):
        found = (each for each in findings if any(_has_cause_of(example, fault) for example in each.examples))
        if not (finding := next(found, None)):
            findings.append(finding := Finding())
        finding.examples.append(fault)
    return sorted(findings, key=lambda finding: min(each.index for each in finding.examples))


def recorded_in(entries: Iterable[Limitation], failure: Failure, traits: Traits) -> dict[str, bool]:
    """The entries with a `program` clause for this shrunk fault, and whether it is within their bounds.

    One that it is not within still counts where that says nothing: if all its bounds are about cases, or
    further operations have changed the wrong values. Such an entry needs its stored programs to confirm it.
    """

    def fits(clause: Match, entry: Limitation) -> bool:
        cause = frozenset(clause.program)
        # A wrong number of trips may show only through what uses the loop's results.
        is_of_a_loop = any("while" in primitives_in(trait) for trait in cause)
        if clause.message or entry.error or is_of_a_loop:
            return clause.message in failure.message and cause <= traits
        return explains(cause, traits)

    found = {}
    for entry in entries:
        clauses = [clause for clause in entry.match if clause.program and fits(clause, entry)]
        bounds = entry.bounds and [each for each in entry.bounds if not each.scope.is_about_cases]
        is_direct = any(structure_of(clause.program) == structure_of(traits) for clause in clauses)
        if replace(entry, match=clauses, bounds=bounds).excuses(failure):
            found[entry.name] = True
        elif not (bounds and is_direct) and replace(entry, match=clauses, bounds=None).excuses(failure):
            found[entry.name] = False
    return found
