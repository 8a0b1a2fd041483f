"""Runs one case again on stored inputs. A repro folder carries this module, and all that it imports."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from jax_conformance.harness.device.choice import open_backend
from jax_conformance.harness.judging.cases.execute import execute
from jax_conformance.harness.judging.cases.subject import Arguments, Subject
from jax_conformance.harness.model.accuracy import Accuracy
from jax_conformance.harness.model.catalogue import cases_in
from jax_conformance.harness.model.loading import load_module
from jax_conformance.harness.model.settings import Target


def save_arrays(path: Path, groups: Mapping[str, Iterable[Any]]) -> None:
    """Keys are group.position.dtype. The dtype is there because NumPy stores bfloat16 as raw bytes."""
    named: dict[str, Any] = {
        f"{group}.{position}.{array.dtype.name}": array
        for group, arrays in groups.items()
        for position, array in enumerate(map(np.asarray, arrays))
    }
    np.savez_compressed(path, **named)


def load_arrays(path: Path) -> dict[str, Arguments]:
    groups: dict[str, Arguments] = {}
    with np.load(path) as archive:
        for key in archive.files:
            group, _, dtype = key.rsplit(".", 2)
            groups[group] = (*groups.get(group, ()), archive[key].view(dtype))
    return groups


@dataclass(frozen=True)
class StoredSubject(Subject):
    """Takes its arguments from `stored`, and adds to it those that it has to build."""

    stored: dict[str, Arguments]

    def arguments(self, name: str) -> Arguments:
        if name not in self.stored:
            self.stored[name] = super().arguments(name)
        return self.stored[name]


def replay(
    module: str,
    case_id: str,
    inputs: Sequence[str],
    stored: Path,
    target: Target,
    seed: int,
    blamed: Sequence[str],
    accuracy: Accuracy,
) -> list[str]:
    """What goes wrong for the `blamed` inputs. The others only fill the rest of a batch."""
    case = next(
        case for case in cases_in([load_module(module)], case_id.partition(".")[0]) if case.id == case_id
    )
    backend = open_backend(target)
    with accuracy.formats(case.x64):
        subject = StoredSubject(case, case.harness(), inputs, seed, load_arrays(stored), accuracy=accuracy)
        seen = execute(subject, backend, compile_only=target.compile_only, on_stage=lambda *_: None)
    faults = [each for each in seen.failures if not each.within]
    relevant = [each for each in faults if not each.inputs or set(each.inputs) & set(blamed)]
    return [f"not run: {seen.skipped}"] if seen.skipped and not seen.judged else list(map(str, relevant))
