"""Runs one case again on stored inputs. A repro folder carries this module, and all that it imports."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path

from jax_conformance.harness.device.choice import open_backend
from jax_conformance.harness.judging.cases.execute import Execution
from jax_conformance.harness.judging.cases.subject import Subject
from jax_conformance.harness.model.accuracy import Accuracy
from jax_conformance.harness.model.archives import load_arrays
from jax_conformance.harness.model.catalogue import cases_in
from jax_conformance.harness.model.loading import load_module
from jax_conformance.harness.model.recordings import Call
from jax_conformance.harness.model.settings import Target


def replay(
    module: str,
    case_id: str,
    calls: Mapping[str, tuple[str, ...]],
    stored: Path,
    target: Target,
    seed: int,
    blamed: Sequence[str],
    accuracy: Accuracy,
) -> list[str]:
    """`calls` has the inputs of each group in `stored`. Returns what goes wrong for the `blamed` ones.

    The others only fill the rest of a batch.
    """
    declared = cases_in([load_module(module)], case_id.partition(".")[0])
    crossed = (case.under(case_id.rpartition(".")[2]) for case in declared)
    case = next(case for case in itertools.chain(declared, crossed) if case.id == case_id)
    backend, arrays = open_backend(target), load_arrays(stored)
    given = [Call(arrays.get(label, ()), inputs) for label, inputs in calls.items()]
    with accuracy.formats(case.x64):
        subject = Subject(case, case.harness(), given[0].inputs, seed, accuracy=accuracy)
        seen = Execution(subject, backend, target.compile_only, given=given).observe()
    faults = [each for each in seen.failures if not each.within]
    relevant = [each for each in faults if not each.inputs or set(each.inputs) & set(blamed)]
    return [f"not run: {seen.skipped}"] if seen.skipped and not seen.judged else list(map(str, relevant))
