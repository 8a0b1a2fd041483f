"""Tries a drafted table on the recordings of the runs that it was drafted from."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from jax_conformance.harness.model.errors import UsageError
from jax_conformance.harness.model.results import FAILING, Run
from jax_conformance.harness.runs.rejudge import UNDECIDED, Rejudging, stored_setup
from jax_conformance.harness.tables.layers import built_in_tables
from jax_conformance.harness.tables.parsing import load_table


@dataclass
class Proof:
    runs: Mapping[Path, Run]
    # The ids of the cases that fail even with the draft.
    still_failing: list[str] = field(default_factory=list)

    def __call__(self, drafts: Mapping[Path, Path]) -> list[str]:
        """Takes each table's draft. Raises UsageError if they would fail a case that did not."""
        return [f"{folder}: {self._outcome(folder, run, drafts)}" for folder, run in self.runs.items()]

    def rejudged(self, drafts: Mapping[Path, Path]) -> list[Run] | None:
        """The runs as they would be with the drafts, if their recordings can tell."""
        try:
            runs = [_rejudged(folder, run, drafts) for folder, run in self.runs.items()]
        except UsageError:
            return None
        has_lost_a_failure = any(
            after.results[key].status == "not-run" and each.status in FAILING
            for before, after in zip(self.runs.values(), runs, strict=True)
            for key, each in before.results.items()
        )
        return None if has_lost_a_failure else runs

    def _outcome(self, folder: Path, run: Run, drafts: Mapping[Path, Path]) -> str:
        try:
            before, after = run.results, _rejudged(folder, run, drafts).results
        except UsageError as error:
            return f"the draft is not proved: {str(error).splitlines()[0]}"
        # No entry excuses a fault of the suite.
        failing = [key for key, each in after.items() if each.status in FAILING and each.status != "error"]
        if broken := [key for key in failing if before[key].status not in FAILING]:
            raise UsageError(
                f"{next(iter(drafts))} is left as it was: with the draft, {broken[0]} would fail in {folder}"
            )
        self.still_failing += failing
        groups = {
            "still fail": failing,
            "are stale": [key for key, each in after.items() if each.status == "stale"],
            UNDECIDED: [key for key, each in after.items() if each.status == "not-run" != before[key].status],
        }
        left = [f"{len(keys)} {words}, such as {keys[0]}" for words, keys in groups.items() if keys]
        outcome = (
            "proved: " * (not left) + f"with the draft, {'; '.join(left) or 'no case fails or is stale'}"
        )
        others = " and ".join(_other_tables(run, drafts))
        return outcome + f" (together with {others})" * bool(others)


def _other_tables(run: Run, drafts: Mapping[Path, Path]) -> list[str]:
    """Those of the run's own that a draft does not replace, as a copy of one or one that was moved does."""
    names = {entry.name for draft in drafts.values() for entry in load_table(draft).entries}

    def is_replaced(table: Path) -> bool:
        own = (
            {entry.name for entry in load_table(table).entries} if table.exists() else run.header.limitations
        )
        return table.resolve() in map(Path.resolve, drafts) or not names.isdisjoint(own)

    return [each for each in run.header.settings().limitations if not is_replaced(Path(each))]


def _rejudged(folder: Path, run: Run, drafts: Mapping[Path, Path]) -> Run:
    sources = {str(table.resolve()): str(draft) for table, draft in drafts.items()}
    built_in = [str(path.resolve()) for path in built_in_tables().values()]
    tables = [*_other_tables(run, drafts), *(each for each in sources if each not in built_in)]
    settings = replace(run.header.settings(), limitations=tables, drafts=sources, compilation_cache=None)
    return Rejudging(run, folder, settings, stored_setup(folder, run.header, settings)).run(
        every_recording=False
    )
