"""Expands the selected cases into absl-parameterized tests."""

import argparse
import os
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

from absl.testing import absltest, parameterized

from jax_conformance.harness.device.crash_log import give_up_opening
from jax_conformance.harness.device.worker import Worker
from jax_conformance.harness.judging.cases.running import run_case
from jax_conformance.harness.model.catalogue import cases_by_id
from jax_conformance.harness.model.declarations import Case
from jax_conformance.harness.model.errors import UsageError, printable
from jax_conformance.harness.model.results import FAILING, Result
from jax_conformance.harness.model.settings import PENDING_FILE, Settings
from jax_conformance.harness.runs import options
from jax_conformance.harness.runs.plan import in_shard, plan, unless_empty
from jax_conformance.harness.runs.plugin import NOTHING_JUDGED
from jax_conformance.harness.runs.preflight import preflight

# From Python 3.12 on, unittest may exit with this if every test is skipped.
_NO_TESTS_RAN = 5


def conformance_tests(module_name: str) -> type[parameterized.TestCase]:
    """A test class with one test a case. In `__main__`, it takes its options out of `sys.argv`."""
    if module_name != "__main__":
        return _test_class(module_name, Settings.inherited())
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for flag, keywords in {**options.SELECTION, **options.EXECUTION, **options.VERDICT}.items():
        parser.add_argument(flag, **keywords)
    parsed, sys.argv[1:] = parser.parse_known_args()
    settings = Settings.from_mapping(vars(parsed))
    try:
        return _test_class(module_name, preflight(settings, start_method="fork").settings)
    except UsageError as error:
        parser.exit(2, f"error: {error}\n")


def run_absltest(tests: Any) -> None:
    """As `absltest.main`, but a selection that is wholly skipped gets the command line's exit code."""
    try:
        absltest.main()
    except SystemExit as ending:
        if (
            ending.code not in (None, 0, _NO_TESTS_RAN)
            or tests.is_shard
            or not tests.judged_nothing
            or not all(tests.judged_nothing)
        ):
            raise
        print(f"error: {NOTHING_JUDGED}", file=sys.stderr)
        raise SystemExit(2) from None


def _selected(settings: Settings) -> list[Case]:
    if settings.scratch:
        return cases_by_id(settings.suite, Path(settings.scratch, PENDING_FILE).read_text().split())
    return unless_empty(in_shard(plan(settings.selection), settings.shard), settings.shard)


def _test_class(module_name: str, settings: Settings) -> type[parameterized.TestCase]:
    @cache
    def own_scratch() -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix="jax-conformance-")

    @cache
    def worker() -> Worker:
        if not settings.scratch:
            return Worker(settings, Path(own_scratch().name, "worker"))
        folder = Path(settings.scratch, os.environ["PYTEST_XDIST_WORKER"])
        try:
            return Worker(settings, folder)
        except Exception as error:
            # The device has opened before, so a fresh process may well open it again.
            give_up_opening(folder, error)

    class Conformance(parameterized.TestCase):
        result: Result
        # Whether the selection is only a part of a run, which may well judge nothing.
        is_shard = settings.shard != "1/1" or "TEST_TOTAL_SHARDS" in os.environ
        # For each case that has ended.
        judged_nothing: ClassVar[list[bool]] = []

        @parameterized.named_parameters((f"_{case.id}", case) for case in _selected(settings))
        def test(self, case: Case) -> None:
            if settings.scratch:
                worker().leave_if_broken()
            self.result = result = run_case(worker(), case)
            self.judged_nothing.append(result.judged_nothing)
            if result.status in FAILING or (result.status == "stale" and settings.strict):
                self.fail(printable(result.describe()))
            if result.status != "pass":
                self.skipTest(printable(f"{result.status}: {result.cause or ', '.join(result.limitations)}"))

    Conformance.__module__, Conformance.__qualname__ = module_name, Conformance.__name__
    return Conformance
