"""The pytest plugin. Load it with `-p`; the checkout's conftest.py does."""

import ctypes
import json
import signal
import sys
import tempfile
from collections.abc import Generator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from jax_conformance.harness.device.crash_log import OPENING, WorkerState
from jax_conformance.harness.model.declarations import Case
from jax_conformance.harness.model.errors import UsageError
from jax_conformance.harness.model.results import Result, from_fields, to_line
from jax_conformance.harness.model.settings import PENDING_FILE, Settings
from jax_conformance.harness.runs import options
from jax_conformance.harness.runs.plan import in_shard, unless_empty

# Linux's PR_SET_PDEATHSIG. A worker that hangs would otherwise outlive a controller that is killed.
_SIGNAL_AT_PARENTS_DEATH = 1
NOTHING_JUDGED = "nothing was judged, since every case was skipped"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("jax-conformance")
    for flag, keywords in {**options.SELECTION, **options.EXECUTION}.items():
        group.addoption(flag, **keywords)
    group.addoption("--case-timeout", **options.VERDICT["--timeout"])


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    if hasattr(config, "workerinput"):
        if Settings.inherited().scratch:
            # Ctrl-C and a closed terminal are the controller's to handle. Here they would look like a crash.
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            signal.signal(signal.SIGHUP, signal.SIG_IGN)
            if sys.platform == "linux":
                ctypes.CDLL(None).prctl(_SIGNAL_AT_PARENTS_DEATH, signal.SIGKILL)
        return
    settings = Settings.from_mapping(vars(config.option) | {"timeout": config.option.case_timeout})
    # The command line has checked already, and a pytest run with none of our options may be any project's.
    if Settings.inherited().scratch or (settings == Settings() and not config.option.device):
        return
    from jax_conformance.harness.runs.preflight import preflight

    try:
        checked = preflight(settings)
        settings, cases = (
            checked.settings,
            unless_empty(in_shard(checked.cases, settings.shard), settings.shard),
        )
    except UsageError as error:
        pytest.exit(str(error), returncode=2)
    if getattr(config.option, "numprocesses", None):
        scratch = tempfile.TemporaryDirectory(prefix="jax-conformance-", ignore_cleanup_errors=True)
        config.add_cleanup(scratch.cleanup)
        write_pending(Path(scratch.name), cases)
        settings = replace(settings, scratch=scratch.name)
    settings.export()
    if settings.shard == "1/1":
        config.pluginmanager.register(_NothingJudged())
    # Past xdist's default of four restarts a worker, cases vanish from the counts.
    if getattr(config.option, "maxworkerrestart", 0) is None:
        config.option.maxworkerrestart = str(2 * len(cases))


def write_pending(scratch: Path, cases: Sequence[Case]) -> None:
    (scratch / PENDING_FILE).write_text("\n".join(case.id for case in cases))


@pytest.hookimpl(optionalhook=True)
def pytest_handlecrashitem(crashitem: str, report: Any, sched: Any) -> None:
    """A worker that ends before a case, as one does that an error has spoilt, says nothing of that case."""
    scratch = Settings.inherited().scratch
    if (
        scratch
        and "::Conformance::" in crashitem
        and WorkerState.read(Path(scratch, report.node.gateway.id)).stage == OPENING
    ):
        sched.mark_test_pending(crashitem)
        report.outcome = "rerun"


class _NothingJudged:
    """Gives a selection that is wholly skipped the command line's exit code."""

    def __init__(self) -> None:
        self.cases = self.skipped = 0

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if line := getattr(report, "conformance_result", None):
            self.cases += 1
            if from_fields(Result, json.loads(line)).judged_nothing:
                self.skipped += 1

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self.cases and self.skipped == self.cases and not session.exitstatus:
            pytest.exit(NOTHING_JUDGED, returncode=2)


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    settings = Settings.inherited()
    if settings.scratch and settings.in_order:
        # unittest has sorted them by name.
        ids = Path(settings.scratch, PENDING_FILE).read_text().split()
        places = {f"test_{case_id}": place for place, case_id in enumerate(ids)}
        items.sort(key=lambda item: places[item.name])


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
    result = getattr(getattr(item, "instance", None), "result", None) if call.when == "call" else None
    report = yield
    if isinstance(result, Result):
        # One string, because xdist ends the whole run at a value that it cannot serialise.
        report.conformance_result = to_line(result)
        if result.status == "limited":
            report.wasxfail = ", ".join(result.limitations)
    return report
