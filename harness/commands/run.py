"""The command with no name: a run of the suites on a device."""

import argparse
import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from jax_conformance.harness.commands.arguments import Parser, device_settings
from jax_conformance.harness.model.errors import UsageError, printable
from jax_conformance.harness.model.ownership import exclusive, is_free
from jax_conformance.harness.model.results import FILE_NAME, Run
from jax_conformance.harness.model.settings import DEFAULT_OUT, RECORD_MODES, Settings
from jax_conformance.harness.reports.progress import progress, status_line
from jax_conformance.harness.reports.saving import check_run_folder, remove_reports, write_reports
from jax_conformance.harness.reports.summary import console_summary, exit_code, why_incomplete
from jax_conformance.harness.runs import options
from jax_conformance.harness.runs.plan import in_shard


def _bazel_shard() -> str:
    """Bazel counts shards from 0, and wants a file touched as a sign that the test knows about them."""
    if "TEST_TOTAL_SHARDS" not in os.environ:
        return Settings.shard
    if status_file := os.environ.get("TEST_SHARD_STATUS_FILE"):
        Path(status_file).touch()
    try:
        return options.shard(
            f"{int(os.environ.get('TEST_SHARD_INDEX', '')) + 1}/{os.environ['TEST_TOTAL_SHARDS']}"
        )
    except (ValueError, argparse.ArgumentTypeError):
        raise UsageError("TEST_SHARD_INDEX must be a number from 0 to below TEST_TOTAL_SHARDS") from None


def command(parser: Parser, argv: Sequence[str]) -> int:
    """Judges a device. Exit 0: nothing new; 1: new failures; 2: the run could not be made or finished."""
    parser.add(options.EXECUTION, options.SELECTION, options.VERDICT)
    parser.add_argument("--out", type=Path, default=DEFAULT_OUT, metavar="DIR", help="default: %(default)s")
    parser.add_argument("--workers", type=options.whole_number(1), metavar="N", help="default: by device")
    parser.add_argument(
        "--compile-ahead",
        type=options.whole_number(0),
        metavar="N",
        help="processes that compile for a TPU while another holds it (default: by the host's size)",
    )
    parser.add_argument(
        "--in-order", action="store_true", help="one worker, and cases in the order of --only"
    )
    parser.add_argument("--resume", action="store_true", help="finish the interrupted run in --out")
    parser.add_argument(
        "--recheck",
        type=options.whole_number(0),
        default=3,
        metavar="N",
        help="confirm N failures of each root cause in fresh processes (default: 3)",
    )
    parser.add_argument(
        "--record",
        type=str.lower,
        choices=RECORD_MODES,
        help="the cases whose arguments and outputs to keep (default: those that did not pass)",
    )
    parsed = parser.parse_args(argv)
    settings = replace(device_settings(parser, parsed), shard=parsed.shard or _bazel_shard())

    run = _run_cases(
        settings,
        parsed.out,
        workers=parsed.workers,
        compilers=parsed.compile_ahead,
        resume=parsed.resume,
        confirmations=parsed.recheck,
    )
    return conclusion(run, parsed.out)


def conclusion(run: Run, out: Path) -> int:
    print(console_summary(run))
    print(printable(f"report: {out / 'report.md'}"))
    if problem := why_incomplete(run):
        raise UsageError(f"the run {problem}")
    return exit_code(run)


def _run_cases(
    settings: Settings,
    out: Path,
    *,
    workers: int | None,
    compilers: int | None,
    resume: bool,
    confirmations: int,
) -> Run:
    """Leaves the results and the reports in `out`."""
    # These import JAX, which `--help` does without.
    from jax_conformance.harness.model.archives import remove_recordings
    from jax_conformance.harness.runs.preflight import preflight
    from jax_conformance.harness.runs.resume import still_valid
    from jax_conformance.harness.runs.run import Runner, header_of

    # Workers already fill the cores; BLAS threads on top of them only contend.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # A folder in use is refused before the device is opened, as its user may hold the device too.
    with ExitStack() as stack:
        if existed := out.exists():
            stack.enter_context(exclusive(out))
        checked = preflight(settings)
        if not existed:
            out.mkdir(parents=True, exist_ok=True)
            stack.enter_context(exclusive(out))
        check_run_folder(out)
        cases = {case.id: case for case in in_shard(checked.cases, settings.shard)}
        header = header_of(settings, checked, len(cases))
        resumable = resume and not is_free(out / FILE_NAME)
        run = Run(header, still_valid(out, header, settings, checked) if resumable else {})
        remove_reports(out)
        if not resumable:
            remove_recordings(out)
        run.save(out)
        count = 1 if settings.in_order else workers or checked.device.workers
        runner = Runner(
            run,
            out,
            checked.settings,
            cases,
            checked.entries,
            checked.device,
            count,
            compilers,
            progress,
            status_line,
        )
        runner.complete(confirmations)
        run.save(out)
        write_reports(run, out)
    return run
