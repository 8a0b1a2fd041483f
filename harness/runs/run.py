"""One whole run: plan, execute, recheck, and account for every planned case."""

import os
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from itertools import filterfalse
from pathlib import Path

from jax_conformance.harness.device.description import Description
from jax_conformance.harness.device.supervisor import Died
from jax_conformance.harness.judging.cases.execute import TOO_FEW_DEVICES
from jax_conformance.harness.judging.cases.running import result_of_death
from jax_conformance.harness.model.declarations import Case
from jax_conformance.harness.model.errors import printable
from jax_conformance.harness.model.results import FORMAT, Header, Result, Run, bare_result, wholly_skipped
from jax_conformance.harness.model.settings import ENVIRONMENT_KEY, Settings
from jax_conformance.harness.runs.ahead import compiling_ahead, default_compilers
from jax_conformance.harness.runs.blame import compare_with_cpu
from jax_conformance.harness.runs.plan import plan_digest
from jax_conformance.harness.runs.pool import run_in_workers
from jax_conformance.harness.runs.preflight import Preflight
from jax_conformance.harness.runs.recheck import Rechecker
from jax_conformance.harness.runs.resume import unless_erased
from jax_conformance.harness.tables.lookup import for_case
from jax_conformance.harness.tables.schema import FATAL, Limitation

_RECORDED_VARIABLES = ("JAX_", "XLA_", "LIBTPU_INIT_ARGS", "NVIDIA_TF32_OVERRIDE")
# Finding the cases that bring a failure back may take this long, and as long again as the cases took.
SEARCH_SECONDS = 120


@dataclass
class Runner:
    run: Run
    out: Path
    settings: Settings
    cases: dict[str, Case]
    entries: list[Limitation]
    device: Description
    workers: int
    # How many processes compile ahead, where the device allows it. None leaves that to the host's size.
    compilers: int | None
    # Given the number of cases, it yields what to tell of each result.
    progress: Callable[[int], AbstractContextManager[Callable[[Result], None]]]
    status_line: Callable[[], AbstractContextManager[Callable[[str], None]]]
    # The ids that each worker has run, in order.
    processes: list[list[str]] = field(default_factory=list)

    def complete(self, confirmations: int) -> None:
        header, results = self.run.header, self.run.results
        pending = [case for case in self.cases.values() if not self._has_run(case.id)]
        device = f"{header.name} ({header.device_kind}), JAX {header.versions['jax']}"
        count = "1 case" if len(pending) == 1 else f"{len(pending)} cases"
        print(printable(f"{count} on {device}"), flush=True)
        for note in filter(None, (header.notice, self.settings.measured)):
            print(printable(f"note: {note}"), flush=True)
        try:
            stopped = self._execute(pending) or self._try_known_crashes()
            self._recheck(confirmations)
            if confirmations and self.settings.device != "cpu":
                with self.status_line() as on_status:
                    compare_with_cpu(results, self.settings, self._crash_report, on_status)
        except KeyboardInterrupt:
            stopped = "the run was interrupted; --resume finishes it"
        for case_id in filterfalse(self._has_run, self.cases):
            waiting = results.get(case_id) or bare_result(self.cases[case_id], "none", "not-run")
            results[case_id] = replace(waiting, cause=stopped)

    def _has_run(self, case_id: str) -> bool:
        return case_id in self.run.results and self.run.results[case_id].status != "not-run"

    def _crash_report(self, settings: Settings, case_id: str, death: Died) -> Result:
        return result_of_death(self.cases[case_id], death, self.entries, settings)

    @property
    def _splits_host(self) -> bool:
        return self.workers > 1 and self.device.chips > 1

    def _execute(self, cases: Sequence[Case]) -> str:
        """Returns why it stopped early, if it did."""
        if not cases:
            return ""
        settings = replace(
            self.settings, out_folder=None if self.settings.record == "none" else str(self.out.resolve())
        )
        with self.progress(len(cases)) as advance:
            if not self._splits_host:
                return self._in_workers(cases, settings, self.workers, advance)
            # A TPU chip admits one process, and a GPU many.
            workers = min(self.workers, self.device.chips) if self.device.name == "tpu" else self.workers
            split = replace(settings, split=(self.device.name, self.device.chips))
            stopped = self._in_workers(cases, split, workers, advance)
            return stopped or self._in_workers(
                [x for x in cases if not self._has_run(x.id)], settings, 1, advance
            )

    def _in_workers(
        self, cases: Sequence[Case], settings: Settings, workers: int, advance: Callable[[Result], None]
    ) -> str:
        if not cases:
            return ""
        by_worker: dict[str, list[str]] = defaultdict(list)

        def record(result: Result, worker: str) -> None:
            if settings.split and result.status == "skipped" and TOO_FEW_DEVICES.match(result.cause):
                # It runs at the end, with all of the chips.
                return
            by_worker[worker].append(result.id)
            if waiting := self.run.results.get(result.id):
                result = unless_erased(waiting, result, for_case(self.entries, self.cases[result.id]))
            self.run.append(self.out, result)
            advance(result)

        with ExitStack() as stack:
            folder = tempfile.TemporaryDirectory(prefix="jax-conformance-", ignore_cleanup_errors=True)
            settings = replace(settings, scratch=(scratch := stack.enter_context(folder)))
            count = default_compilers(len(cases), workers) if self.compilers is None else self.compilers
            # A program for one chip of several is not the one that the host's compiler makes.
            if count and (compiler := self.device.offline_compiler) and not settings.split:
                settings = replace(
                    settings, compilation_cache=settings.compilation_cache or f"{scratch}/cache"
                )
                ids = [case.id for case in cases]
                stack.enter_context(compiling_ahead(compiler, settings, ids, self._has_run, count))
            stopped = run_in_workers(cases, settings, workers, partial(self._crash_report, settings), record)
        self.processes += by_worker.values()
        return stopped

    def _try_known_crashes(self) -> str:
        """Known crashes and hangs are left to the full tier, unless they are all that there is to run."""
        if not wholly_skipped(self.run) or self.settings.tier == "full":
            return ""
        fatal = {entry.name for entry in self.entries if entry.expect in FATAL}
        ids = [key for key, result in self.run.results.items() if fatal.intersection(result.limitations)]
        for case_id in ids:
            del self.run.results[case_id]
        self.run.save(self.out)
        self.settings = replace(self.settings, tier="full")
        return self._execute([self.cases[case_id] for case_id in ids])

    def _recheck(self, confirmations: int) -> None:
        results = self.run.results
        rechecker = Rechecker(
            results,
            self.processes,
            self.settings,
            partial(self._crash_report, self.settings),
            confirmations=confirmations,
            seconds=SEARCH_SECONDS + sum(result.seconds for result in results.values()) / self.workers,
        )
        if rechecker.total and confirmations:
            counted = (rechecker.total, "failure"), (len(rechecker.root_causes), "cause")
            counts = ", of ".join(f"{count} {noun}{'s' * (count != 1)}" for count, noun in counted)
            print(f"rechecking {counts}, in fresh processes", flush=True)
            with self.status_line() as on_status:
                # Each opens all of the chips.
                rechecker.run(1 if self._splits_host else self.workers, on_status)


def header_of(settings: Settings, checked: Preflight, planned: int) -> Header:
    environment = {
        k: v for k, v in os.environ.items() if k.startswith(_RECORDED_VARIABLES) and k != ENVIRONMENT_KEY
    }
    return Header(
        format=FORMAT,
        device=settings.device,
        device_kind=checked.device.kind,
        versions=checked.device.versions,
        flags=settings.flags(),
        seed=settings.seed,
        shard=settings.shard,
        plan=plan_digest(checked.cases),
        planned=planned,
        environment=dict(sorted(environment.items())),
        limitations={entry.name: entry.summary() for entry in checked.entries},
        notice=checked.device.notice,
        backend=checked.device.stored(),
        date=datetime.now(UTC).isoformat(timespec="seconds"),
    )
