"""Runs cases in pytest-xdist workers, and turns a worker's death into the result of one case."""

import io
import json
import os
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any

import pytest

import jax_conformance.suites
from jax_conformance.harness.device.crash_log import OPENING, WorkerState
from jax_conformance.harness.device.opening import BUSY_WAIT_SECONDS, is_busy
from jax_conformance.harness.device.supervisor import Died
from jax_conformance.harness.model.declarations import Case
from jax_conformance.harness.model.results import Result, from_fields
from jax_conformance.harness.model.settings import Settings
from jax_conformance.harness.runs import plugin

# A case may kill its worker, and several more may then die of a busy device.
RESTARTS_PER_CASE = 30
# Gives the result of a case, by its id, from what is known of the process that died in it.
CrashReport = Callable[[str, Died], Result]
# Is told each result, and the name of the worker that it came from.
Listener = Callable[[Result, str], None]


def run_in_workers(
    cases: Sequence[Case],
    settings: Settings,
    workers: int,
    crash_report: CrashReport,
    on_result: Listener,
) -> str:
    """Returns why it stopped early, if it did. Raises KeyboardInterrupt after an interruption."""
    scratch = Path(settings.scratch or "")
    plugin.write_pending(scratch, cases)
    # None of the user's pytest configuration or plugins may reach these workers.
    (scratch / "pytest.ini").write_text("[pytest]\n")
    for name in ("PYTEST_ADDOPTS", "PYTEST_PLUGINS"):
        os.environ.pop(name, None)
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    settings.export()
    suites = Path(jax_conformance.suites.__file__).parent
    arguments = [
        str(suites / "test_conformance.py"),
        *("-c", str(scratch / "pytest.ini"), f"--rootdir={suites}", "--noconftest"),
        *("-p", "xdist.plugin", "-p", plugin.__name__),
        *(f"-pno:{name}" for name in ("cacheprovider", "faulthandler", "logging", "warnings")),
        *("--capture=no", "--tb=line", "--assert=plain", "-qq"),
        f"--numprocesses={min(workers, len(cases))}",
        "--dist=load",
        "--maxschedchunk=8",
        f"--max-worker-restart={(len(cases) + workers) * RESTARTS_PER_CASE}",
    ]
    pending = {case.id for case in cases}
    controller = _Controller(pending, scratch, settings.timeout, workers, crash_report, on_result)
    with redirect_stdout(io.StringIO()) as transcript:
        pytest.main(arguments, plugins=[controller])
    if controller.interrupted:
        raise KeyboardInterrupt
    if controller.pending and not controller.gave_up:
        return f"pytest ended early: {' '.join(transcript.getvalue().split())[-400:]}"
    return controller.gave_up


class _Controller:
    def __init__(
        self,
        pending: set[str],
        scratch: Path,
        timeout: float,
        workers: int,
        crash_report: CrashReport,
        on_result: Listener,
    ) -> None:
        self.pending, self.crash_report, self.on_result = pending, crash_report, on_result
        self.scratch, self.timeout = scratch, timeout
        # Deaths before a first case, since any case last ended.
        self.failed_starts, self.most_failed_starts = 0, workers + 1
        self.progressed_at = time.monotonic()
        self.interrupted = False
        self.gave_up = ""

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self.distributor: Any = session.config.pluginmanager.getplugin("dsession")

    def _give_up(self, why: str) -> None:
        self.gave_up = self.gave_up or why
        self.distributor.shouldstop = why

    def _finish(self, result: Result, report: Any) -> None:
        if result.id in self.pending:
            self.pending.remove(result.id)
            self.failed_starts, self.progressed_at = 0, time.monotonic()
            self.on_result(result, report.node.gateway.id)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if line := getattr(report, "conformance_result", None):
            self._finish(from_fields(Result, json.loads(line)), report)
        elif report.failed and report.when == "call":
            self._give_up(f"a worker failed outside its case: {report.longreprtext.splitlines()[-1]}")

    def pytest_testnodedown(self, node: Any, error: object) -> None:
        if not error or (state := WorkerState.read(self.scratch / node.gateway.id)).stage != OPENING:
            return
        # A driver may abort where another would raise, and the next start may then find the device free.
        if is_busy(state.stderr()) and time.monotonic() - self.progressed_at < BUSY_WAIT_SECONDS:
            return
        self.failed_starts += 1
        if self.failed_starts >= self.most_failed_starts:
            self._give_up(f"workers keep dying before their first case{state.explanation()}")

    def pytest_handlecrashitem(self, crashitem: str, report: Any) -> None:
        state = WorkerState.read(self.scratch / report.node.gateway.id)
        case_id = crashitem.partition("::test_")[2]
        # Otherwise the plugin gives the case to another worker.
        if state.stage != OPENING:
            death = Died(state.observation(_exit_code(state.pid), self.timeout), state.folder)
            self._finish(self.crash_report(case_id, death), report)

    def pytest_keyboard_interrupt(self) -> None:
        # xdist stops a session by an exception of the same kind.
        self.interrupted = not self.gave_up
        for node in self.distributor.nodemanager.group:
            if pid := WorkerState.read(self.scratch / node.id).pid:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)


def _exit_code(pid: int | None) -> int | None:
    with suppress(ChildProcessError):
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) if pid else None
    return None
