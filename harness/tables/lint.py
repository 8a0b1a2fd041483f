"""Finds entries, and single values in them, that can match no case."""

import gc
import importlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache

import ml_dtypes

from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.declarations import BUILT_IN_SUITES, Case, label
from jax_conformance.harness.model.errors import UsageError, one_line, suggestion
from jax_conformance.harness.model.traits import (
    ASSUMPTIONS,
    CONSTANT,
    DONATED,
    FAMILIES,
    QUALITIES,
    SHARDED,
    UNEVEN,
    primitives_in,
)
from jax_conformance.harness.model.uses import ARGUMENT, Feature, any_glob
from jax_conformance.harness.semantics.graph import CONTROL_FLOW
from jax_conformance.harness.semantics.registry import built_in_rules
from jax_conformance.harness.tables.parsing import EntryError
from jax_conformance.harness.tables.schema import Limitation, Match, Range, admits, family_of


def lint(entries: Iterable[Limitation], cases: Sequence[Case]) -> list[str]:
    """One line for each clause at fault. `cases` are those of every tier and suite."""
    problems = []
    families: dict[str, set[str]] = {}
    by_primitive = defaultdict(list)
    for case in cases:
        by_primitive[case.primitive].append(case)

    def problem(parent: str, clause: Match, candidates: Sequence[Case]) -> str:
        try:
            if clause.program:
                _check_traits(f"{parent}.program", clause.program)
            else:
                _check_inputs(parent, clause, _check_clause(parent, clause, candidates), families)
        except EntryError as error:
            return str(error)
        return ""

    for entry in entries:
        # What holds among the cases of a clause's own functions holds among all, and is quicker to see.
        suspects = [x for x in entry.match if problem("match", x, list(_of_its_functions(x, by_primitive)))]
        found = [problem("match", clause, cases) for clause in suspects]
        scopes = [bound.scope for bound in entry.bounds or () if bound.scope != Match()]
        if scopes or entry.examples:
            own = [
                case
                for x in entry.match
                for case in _of_its_functions(x, by_primitive)
                if x.covers_case(case)
            ]
            # Building a case to learn its inputs is slow, and the entry's own are likely to have them.
            doubtful = [each for each in scopes if problem("bound", each, own)]
            found += [problem("bound", each, cases) for each in doubtful]
            if entry.examples:
                found.append(problem("example", Match({"id": entry.examples}), own))
        problems += [f"{entry.file}: entry [{entry.name}], {text}" for text in found if text]
    return problems


def _of_its_functions(clause: Match, by_primitive: Mapping[str, Sequence[Case]]) -> Iterator[Case]:
    globs = clause.fields.get("primitive", ("*",))
    for primitive, cases in by_primitive.items():
        if any_glob(globs, primitive):
            yield from cases


def _require_each(key: str, globs: Iterable[str], known: set[str]) -> None:
    for glob in globs:
        if not any(any_glob((glob,), name) for name in known):
            hint = suggestion(glob, known) if not key.endswith(".id") else ""
            raise EntryError(key, f"{glob!r} matches no case that the other keys leave{hint}")


@cache
def _primitive_names() -> set[str]:
    """JAX has no public list of them. The rules also name those of the other supported releases."""
    from jax.extend.core import Primitive

    # Cases import it only as they run.
    importlib.import_module("jax.experimental.pallas.tpu")
    # A worker hides its old objects from the collector.
    gc.unfreeze()
    loaded = (each.name.lower() for each in gc.get_objects() if issubclass(type(each), Primitive))
    return {ARGUMENT, *built_in_rules(), *loaded}


def _check_uses(key: str, feature: Feature, only_built_in: bool) -> None:
    """Only the names, since tracing every case takes minutes. Another suite may bring any primitive."""
    _require_each(f"{key}.dtype", feature.dtypes, {*dtypes.ALL, *ml_dtypes.__all__})
    for glob in feature.primitives if only_built_in else ():
        if glob not in built_in_rules() and not any(any_glob((glob,), name) for name in _primitive_names()):
            hint = suggestion(glob, _primitive_names())
            raise EntryError(f"{key}.primitive", f"{glob!r} is no jaxpr primitive{hint}")


def _check_traits(key: str, traits: Iterable[str]) -> None:
    known = {*built_in_rules(), *CONTROL_FLOW, *FAMILIES, CONSTANT, SHARDED, UNEVEN, DONATED, *ASSUMPTIONS}
    for trait in traits:
        quality = trait.partition(":")[2]
        words = [(name, known) for name in primitives_in(trait)]
        if quality:
            words.append((quality, QUALITIES))
        for word, choices in words:
            if word not in choices:
                raise EntryError(key, f"{word!r} is in no program's traits{suggestion(word, choices)}")


def _check_clause(parent: str, clause: Match, cases: Sequence[Case]) -> Sequence[Case]:
    """Returns those that it matches."""
    if clause.uses:
        _check_uses(f"{parent}.uses", clause.uses, {case.suite for case in cases} <= set(BUILT_IN_SUITES))
    for exception in clause.unless:
        _check_clause(f"{parent}.unless", exception, cases)
    for key, globs in clause.fields.items():
        known = {getattr(case, key) for case in cases}
        _require_each(f"{parent}.{key}", globs, known)
        admitted = {value for value in known if any_glob(globs, value)}
        cases = [case for case in cases if getattr(case, key) in admitted]
    for name, wanted in clause.params.items():
        _require_each(f"{parent}.params", [name], {param for case in cases for param in case.params})
        cases = [case for case in cases if name in case.params]
        if not isinstance(wanted, Range):
            _require_each(f"{parent}.params.{name}", wanted, {label(case.params[name]) for case in cases})
        cases = [case for case in cases if admits(wanted, case.params[name])]
    cases = [case for case in cases if clause.covers_case(case)]
    if not cases:
        raise EntryError(parent, "no case has all of these values at once")
    return cases


def _check_inputs(parent: str, clause: Match, cases: Iterable[Case], families: dict[str, set[str]]) -> None:
    """`families` keeps the input families of each case that has been built."""
    seen: set[str] = set()
    for case in cases:
        if all(any(any_glob((glob,), name) for name in seen) for glob in clause.input):
            return
        try:
            if case.id not in families:
                families[case.id] = set(map(family_of, case.harness().inputs))
            seen.update(families[case.id])
        except Exception as error:
            raise UsageError(f"cannot build {case.id}: {one_line(error)}") from error
    _require_each(f"{parent}.input", clause.input, seen)
