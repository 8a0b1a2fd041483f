"""The judge of `check`, in processes of the benchmark's own."""

import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import jax
from planting import Change

from jax_conformance import Backend
from jax_conformance.harness.judging.against.judge import judge_against
from jax_conformance.harness.judging.programs.device import Device
from jax_conformance.harness.judging.programs.findings import Findings
from jax_conformance.harness.judging.programs.judge import judge
from jax_conformance.harness.judging.programs.support import unsupported_findings
from jax_conformance.harness.judging.programs.tracing import Traced
from jax_conformance.harness.tables.layers import load_tables
from jax_conformance.harness.tables.lookup import in_force


class Checker:
    """Programs share their compiled equations."""

    def __init__(self, change: Change | None = None, backend: Backend | None = None) -> None:
        self.backend = backend or Backend("cpu")
        self.entries = in_force(load_tables(self.backend.name, []), self.backend.kind, jax.__version__)
        self.callers: dict[Any, Any] = {}
        if change:
            change.plant()

    def forget(self, *primitives: str) -> None:
        """Drops their compiled equations. The second part of a key starts with the primitive."""
        self.callers = {key: each for key, each in self.callers.items() if key[1][0].name not in primitives}

    def __call__(self, traced: Traced) -> Findings:
        not_run = unsupported_findings(self.backend, traced)
        return (
            judge(Device(self.backend, traced, callers=self.callers), self.entries, on_verdict=id)
            if not_run is None
            else not_run
        )

    def against(self, fn: Callable[..., Any], args: Sequence[Any], reference: Callable[..., Any]) -> Findings:
        return judge_against(fn, args, reference, partial(Device, self.backend), self.entries)


def in_fresh_processes(task: Callable[[Any], list[Any]], items: Sequence[Any]) -> Iterator[Any]:
    """A planted change lasts as long as its process."""
    with multiprocessing.get_context("fork").Pool(maxtasksperchild=1) as pool:
        for outcomes in pool.imap_unordered(task, items):
            yield from outcomes
