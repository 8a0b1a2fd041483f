"""The parser that every command uses, and the options that several share."""

import argparse
import shlex
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

from jax_conformance.harness.model.errors import UsageError, suggestion
from jax_conformance.harness.model.loading import is_file_name
from jax_conformance.harness.model.results import Header, Run, load_run
from jax_conformance.harness.model.settings import DEFAULT_OUT, Settings, launcher_of, table_name
from jax_conformance.harness.runs import options
from jax_conformance.harness.tables.layers import built_in_tables, load_tables
from jax_conformance.harness.tables.schema import Limitation


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see --help)")

    def add(self, *groups: Any) -> None:
        for group in groups:
            for flag, keywords in group.items():
                self.add_argument(flag, **keywords)


def add_program_options(parser: Parser) -> None:
    """Those of `check` and `fuzz`."""
    parser.add(options.pick("--device", "--topology", "--compiler-option", "--limitations"))
    parser.add_argument(
        "--timeout",
        type=options.seconds,
        metavar="SECONDS",
        help="for one compilation or call (default: 120)",
    )
    parser.add_argument("--out", type=Path, default=DEFAULT_OUT, metavar="DIR", help="default: %(default)s")


def add_case_options(parser: Parser) -> None:
    """Those of `repro` and `bug-reports`."""
    parser.add(options.pick("--device", "--seed", "--timeout", "--suite", "--limitations"))
    parser.add(options.pick("--compile-only", "--topology", "--target-config", "--compiler-option"))
    parser.add_argument(
        "--from", dest="folder", type=Path, metavar="DIR", help="a run's recordings, in the place of --device"
    )


def case_settings(parser: Parser, parsed: argparse.Namespace) -> tuple[Settings, Run | None]:
    """With the stored run, if there is one."""
    if not parsed.folder:
        return device_settings(parser, parsed), None
    if (
        parsed.device
        or parsed.seed is not None
        or parsed.compile_only
        or parsed.topology
        or parsed.target_config
        or parsed.compiler_option
    ):
        parser.error("--from takes the device, the seed and the compiler's options from the run")
    run = load_run(parsed.folder, allow_torn_end=True)
    return stored_settings(run.header, parsed), run


def device_settings(parser: Parser, parsed: argparse.Namespace) -> Settings:
    if not parsed.device:
        parser.error("say which device to use, such as --device=cpu")
    launchers = {
        "run_conformance.py": f"python {shlex.quote(sys.argv[0])}",
        "jax-conformance": "jax-conformance",
    }
    program = launchers.get(Path(sys.argv[0]).name)
    return Settings.from_mapping(vars(parsed) | {"launcher": program and launcher_of(program)})


def stored_settings(header: Header, parsed: argparse.Namespace) -> Settings:
    """A run's, but with the tables of this command, and with its suites if it names any."""
    settings = header.settings()
    suites = parsed.suite or settings.suite
    if missing := [source for source in suites if is_file_name(source) and not Path(source).is_file()]:
        raise UsageError(f"the run had the suite {missing[0]}, which is not here; give its path with --suite")
    return replace(settings, limitations=parsed.limitations or [], suite=suites, compilation_cache=None)


def named_tables(parsed: argparse.Namespace) -> list[Limitation]:
    """The tables that `--device` and `--limitations` name, for commands that open no device."""
    device = parsed.device and table_name(parsed.device)
    if device and device not in built_in_tables() and not parsed.limitations:
        raise UsageError(f"there is no built-in table for {device!r}{suggestion(device, built_in_tables())}")
    return load_tables(device, parsed.limitations or [])
