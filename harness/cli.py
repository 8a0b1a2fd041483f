"""The command line. Commands import what they need, so that `--help` and `report` do without JAX."""

import argparse
import io
import os
import shlex
import sys
import traceback
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

from jax_conformance.harness import options
from jax_conformance.harness.errors import UsageError, suggestion
from jax_conformance.harness.jobs.diff import diff
from jax_conformance.harness.plan import every_case, in_shard, plan
from jax_conformance.harness.reports.merge import load_one_run, load_runs, run_folders
from jax_conformance.harness.reports.model import table_view
from jax_conformance.harness.reports.render import render
from jax_conformance.harness.reports.saving import write_report
from jax_conformance.harness.reports.summary import console_summary, exit_code, printable, why_incomplete
from jax_conformance.harness.results import load_run
from jax_conformance.harness.settings import DEFAULT_OUT, Settings, table_name
from jax_conformance.limitations.lint import lint
from jax_conformance.limitations.schema import Limitation
from jax_conformance.limitations.tables import built_in_tables, load_tables


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see --help)")

    def add(self, *groups: Any) -> None:
        for group in groups:
            for flag, keywords in group.items():
                self.add_argument(flag, **keywords)


def _device_settings(parser: _Parser, parsed: argparse.Namespace) -> Settings:
    if not parsed.device:
        parser.error("say which device to use, such as --device=cpu")
    launchers = {
        "run_conformance.py": f"python {shlex.quote(sys.argv[0])}",
        "jax-conformance": "jax-conformance",
    }
    return Settings.from_mapping(vars(parsed) | {"launcher": launchers.get(Path(sys.argv[0]).name)})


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


def _run(parser: _Parser, argv: Sequence[str]) -> int:
    """Judges a device. Exit 0: nothing new; 1: new failures; 2: the run could not be made or finished."""
    parser.add(options.EXECUTION, options.SELECTION, options.VERDICT)
    parser.add_argument("--out", type=Path, default=DEFAULT_OUT, metavar="DIR", help="default: %(default)s")
    parser.add_argument("--workers", type=options.whole_number(1), metavar="N", help="default: by device")
    parser.add_argument(
        "--in-order", action="store_true", help="one worker, and cases in the order of --only"
    )
    parser.add_argument("--resume", action="store_true", help="finish the interrupted run in --out")
    parser.add_argument(
        "--recheck",
        type=options.whole_number(0),
        default=3,
        metavar="N",
        help="confirm N failures of each cause and primitive in fresh processes (default: 3)",
    )
    parser.epilog = f"Other commands, each with its own --help: {', '.join(COMMANDS)}."
    parsed = parser.parse_args(argv)
    settings = replace(_device_settings(parser, parsed), shard=parsed.shard or _bazel_shard())
    from jax_conformance.harness.runner.run import run_cases

    run = run_cases(
        settings, parsed.out, workers=parsed.workers, resume=parsed.resume, confirmations=parsed.recheck
    )
    print(console_summary(run))
    print(f"report: {parsed.out / 'report.md'}")
    if problem := why_incomplete(run):
        raise UsageError(f"the run {problem}")
    return exit_code(run)


def _list(parser: _Parser, argv: Sequence[str]) -> int:
    """Prints one case id a line. No device is opened."""
    parser.add(options.SELECTION)
    settings = Settings.from_mapping(vars(parser.parse_args(argv)))
    sys.stdout.writelines(f"{case.id}\n" for case in in_shard(plan(settings), settings.shard))
    sys.stdout.flush()
    return 0


def _tables(parsed: argparse.Namespace) -> list[Limitation]:
    """The tables that `--device` and `--limitations` name, for commands that open no device."""
    device = parsed.device and table_name(parsed.device)
    if device and device not in built_in_tables() and not parsed.limitations:
        raise UsageError(f"there is no built-in table for {device!r}{suggestion(device, built_in_tables())}")
    return load_tables(device, parsed.limitations or [])


def _lint(parser: _Parser, argv: Sequence[str]) -> int:
    """Checks that tables are well formed, and that every value in them matches some case."""
    parser.add(options.TABLES)
    parsed = parser.parse_args(argv)
    if not parsed.device and not parsed.limitations:
        parser.error("name a table with --limitations=FILE, or a built-in one with --device=NAME")
    entries = _tables(parsed)
    if problems := lint(entries, every_case(Settings.from_mapping(vars(parsed)))):
        raise UsageError("\n".join(problems))
    print(f"{len(entries)} entries, no problem")
    return 0


def _report(parser: _Parser, argv: Sequence[str]) -> int:
    """Renders runs, with their shards merged, or a device's table alone. No device is opened."""
    parser.add_argument("folders", nargs="*", type=Path, metavar="DIR", help="the --out of a run or a shard")
    parser.add(options.TABLES)
    parser.add_argument("--format", type=str.lower, choices=("md", "html"), help="default: by --out, else md")
    parser.add_argument("--out", type=Path, metavar="FILE", help="default: standard output")
    parsed = parser.parse_intermixed_args(argv)
    table = None
    if parsed.device or parsed.limitations:
        name = parsed.device or ", ".join(parsed.limitations)
        table = table_view(name, _tables(parsed), every_case(Settings.from_mapping(vars(parsed))))
    elif not parsed.folders:
        parser.error("name the folders of runs, or a table with --device=NAME")
    runs = load_runs(parsed.folders)
    by_suffix = "html" if parsed.out and parsed.out.suffix.lower() == ".html" else "md"
    text = render(runs, table, parsed.format or by_suffix)
    if parsed.out:
        write_report(text, parsed.out)
    else:
        sys.stdout.buffer.write(text.encode())
    for run in runs:
        if problem := why_incomplete(run):
            raise UsageError(f"{run.header.title} {problem}")
    return 0


def _diff(parser: _Parser, argv: Sequence[str]) -> int:
    """Compares two runs from their results alone. Exit 1: a regression."""
    parser.add_argument("old", type=Path, metavar="OLD_DIR")
    parser.add_argument("new", type=Path, metavar="NEW_DIR")
    parser.add_argument("--all", action="store_true", help="name every case, not two of each kind")
    parsed = parser.parse_args(argv)
    old, new = load_one_run(parsed.old), load_one_run(parsed.new)
    if old.results.keys().isdisjoint(new.results):
        raise UsageError(f"{parsed.old} and {parsed.new} have no case in common")
    text, regressed = diff(old, new, every_case=parsed.all)
    print(text)
    for folder, run in ((parsed.old, old), (parsed.new, new)):
        if (problem := why_incomplete(run)) and not regressed:
            raise UsageError(f"{folder} {problem}")
    return int(regressed)


def _update_limitations(parser: _Parser, argv: Sequence[str]) -> int:
    """Drafts entries for the new failures in runs of one device, and prunes stale entries."""
    parser.add_argument("folders", nargs="+", type=Path, metavar="DIR")
    parser.add_argument("--file", type=Path, required=True, help="the table to write or revise")
    parsed = parser.parse_intermixed_args(argv)
    from jax_conformance.harness.jobs.update import update_limitations

    changes = update_limitations([load_run(folder) for folder in run_folders(parsed.folders)], parsed.file)
    print(printable("\n".join(changes)) or "nothing to change")
    return 0


def _repro(parser: _Parser, argv: Sequence[str]) -> int:
    """Writes a folder that reproduces one case with only JAX, NumPy and SciPy."""
    parser.add_argument("case_id", metavar="CASE_ID")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument("--input", metavar="NAME", help="default: the first that fails")
    parser.add(options.pick("--device", "--seed", "--timeout", "--suite", "--limitations"))
    parser.add(options.pick("--compile-only", "--topology", "--target-config"))
    parsed = parser.parse_args(argv)
    settings = _device_settings(parser, parsed)
    from jax_conformance.harness.jobs.repro import write_repro

    print(printable(write_repro(settings, parsed.case_id, parsed.input, parsed.out)))
    return 0


def _probe(parser: _Parser, argv: Sequence[str]) -> int:
    """Measures what arithmetic a device does."""
    parser.add(options.pick("--device", "--timeout"))
    settings = _device_settings(parser, parser.parse_args(argv))
    from jax_conformance.harness.jobs.probe import probe

    for name, finding in probe(settings):
        print(f"{name + ':':<36}{printable(finding)}", flush=True)
    return 0


COMMANDS = {
    "list": _list,
    "lint": _lint,
    "report": _report,
    "diff": _diff,
    "update-limitations": _update_limitations,
    "repro": _repro,
    "probe": _probe,
}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A message that the terminal's encoding lacks a letter for must not end the run.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        name = words.pop(0) if words and not words[0].startswith("-") else ""
        if name and name not in COMMANDS:
            raise UsageError(f"unknown command {name!r}{suggestion(name, COMMANDS)}")
        command = COMMANDS.get(name, _run)
        parser = _Parser(f"jax-conformance {name}".strip(), description=command.__doc__, allow_abbrev=False)
        return command(parser, words)
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough. Python would complain again when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0 if name == "list" else 2
    except (UsageError, OSError) as error:
        print(printable(f"error: {error}"), file=sys.stderr)
    except KeyboardInterrupt:
        print("error: interrupted", file=sys.stderr)
    except Exception:
        # A fault of the engine's own. Python would exit 1, which says that the device has a new failure.
        traceback.print_exc()
    return 2
