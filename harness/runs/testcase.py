"""Expands the selected cases into absl-parameterized tests."""

import argparse
import os
import sys
import tempfile
from functools import cache
from pathlib import Path

from absl.testing import parameterized

from jax_conformance.harness.device.crash_log import give_up_opening
from jax_conformance.harness.device.worker import Worker
from jax_conformance.harness.model.catalogue import cases_by_id
from jax_conformance.harness.model.declarations import Case
from jax_conformance.harness.model.errors import UsageError, printable
from jax_conformance.harness.model.results import FAILING, Result
from jax_conformance.harness.model.settings import PENDING_FILE, Settings
from jax_conformance.harness.runs import options
from jax_conformance.harness.runs.cases import run_case
from jax_conformance.harness.runs.plan import in_shard, plan
from jax_conformance.harness.runs.preflight import preflight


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
        preflight(settings, start_method="fork")
        return _test_class(module_name, settings)
    except UsageError as error:
        parser.exit(2, f"error: {error}\n")


def _selected(settings: Settings) -> list[Case]:
    if settings.scratch:
        return cases_by_id(settings.suite, Path(settings.scratch, PENDING_FILE).read_text().split())
    if not (cases := in_shard(plan(settings.selection), settings.shard)):
        raise UsageError(f"shard {settings.shard} has no case")
    return cases


def _test_class(module_name: str, settings: Settings) -> type[parameterized.TestCase]:
    @cache
    def own_scratch() -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix="jax-conformance-")

    @cache
    def worker() -> Worker:
        if not settings.scratch:
            return Worker(settings, Path(own_scratch().name))
        folder = Path(settings.scratch, os.environ["PYTEST_XDIST_WORKER"])
        try:
            return Worker(settings, folder)
        except Exception as error:
            # The device has opened before, so a fresh process may well open it again.
            give_up_opening(folder, error)

    class Conformance(parameterized.TestCase):
        result: Result

        @parameterized.named_parameters((f"_{case.id}", case) for case in _selected(settings))
        def test(self, case: Case) -> None:
            self.result = result = run_case(worker(), case)
            if result.status in FAILING or (result.status == "stale" and settings.strict):
                self.fail(printable(result.describe()))
            if result.status != "pass":
                self.skipTest(printable(f"{result.status}: {result.cause or ', '.join(result.limitations)}"))

    Conformance.__module__, Conformance.__qualname__ = module_name, Conformance.__name__
    return Conformance
