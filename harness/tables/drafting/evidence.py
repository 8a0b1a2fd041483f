"""The results of several runs of one device, taken together."""

from collections import defaultdict
from collections.abc import Sequence

from jax_conformance.harness.model.results import Result, Run
from jax_conformance.harness.tables.causes.symptoms import Symptom


def release_of(run: Run) -> str:
    return ".".join(run.header.versions["jax"].split(".")[:2])


class Evidence:
    def __init__(self, runs: Sequence[Run]) -> None:
        self.results: list[Result] = []
        self._releases: dict[int, str] = {}
        # For each JAX release and case, its result in each run that tried it.
        self.tried: dict[str, dict[str, list[Result]]] = {}
        for run in sorted(runs, key=release_of):
            cases = self.tried.setdefault(release_of(run), defaultdict(list))
            for result in run.results.values():
                # The entry for an exception covers the later ones that it causes, by way of the recheck.
                if result.observed != "none" and result.status != "error" and not run.is_victim(result):
                    self.results.append(result)
                    self._releases[id(result)] = release_of(run)
                    cases[result.id].append(result)
        self.title = "; ".join(dict.fromkeys(run.header.title for run in runs))
        self.is_sample = not _has_whole_selection(runs)

    def release(self, symptom: Symptom) -> str:
        return self._releases[id(symptom.result)]

    def is_in_every_release(self, symptom: Symptom) -> bool:
        """Of those that tried the case."""
        results = (each for cases in self.tried.values() for each in cases.get(symptom.result.id, ()))
        return all(any(failure["kind"] == symptom.kind for failure in each.failures) for each in results)

    def is_steady(self, symptom: Symptom) -> bool:
        """Whether the case failed in this way each time that it ran on that release."""
        return any(each.get("recurred", True) for each in symptom.failures) and all(
            not result.passed_alone and any(f["kind"] == symptom.kind for f in result.failures)
            for result in self.tried[self.release(symptom)][symptom.result.id]
        )


def _has_whole_selection(runs: Sequence[Run]) -> bool:
    """Whether some runs hold every standard case of the functions that they select."""
    shards = defaultdict(set)
    for run in runs:
        asked = run.header.settings()
        if asked.tier != "smoke" and asked.sample == 1:
            index, count = map(int, run.header.shard.split("/"))
            shards[count].add(index)
    return any(len(indices) == count for count, indices in shards.items())
