"""Tries a drafted table on the recordings of the runs that it was drafted from."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from jax_conformance.harness.model.errors import UsageError
from jax_conformance.harness.model.results import FAILING, Run
from jax_conformance.harness.runs.rejudge import UNDECIDED, Rejudging, stored_setup
from jax_conformance.harness.tables.layers import built_in_tables


@dataclass
class Proof:
    runs: Mapping[Path, Run]
    # The ids of the cases that fail even with the draft.
    still_failing: list[str] = field(default_factory=list)

    def __call__(self, drafts: Mapping[Path, Path]) -> list[str]:
        """Takes each table's draft. Raises UsageError if they would fail a case that did not."""
        return [f"{folder}: {self._outcome(folder, run, drafts)}" for folder, run in self.runs.items()]

    def _outcome(self, folder: Path, run: Run, drafts: Mapping[Path, Path]) -> str:
        settings = run.header.settings()
        sources = {str(table.resolve()): str(draft) for table, draft in drafts.items()}
        built_in = [str(path.resolve()) for path in built_in_tables().values()]
        tables = [each for each in settings.limitations if str(Path(each).resolve()) not in sources]
        tables += [each for each in sources if each not in built_in]
        settings = replace(settings, limitations=tables, drafts=sources, compilation_cache=None)
        try:
            rejudging = Rejudging(run, folder, settings, stored_setup(folder, run.header, settings))
        except UsageError as error:
            return f"the draft is not proved: {str(error).splitlines()[0]}"
        before, after = run.results, rejudging.run(every_recording=False).results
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
        return (
            f"with the draft, {'; '.join(left)}"
            if left
            else "proved: with the draft, no case fails or is stale"
        )
