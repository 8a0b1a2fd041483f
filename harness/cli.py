"""The command line. Commands import what they need, so that `--help` and `report` do without JAX."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from jax_conformance.harness import options
from jax_conformance.harness.errors import UsageError, suggestion
from jax_conformance.harness.plan import every_case, in_shard, plan
from jax_conformance.harness.reports.summary import console_summary, exit_code
from jax_conformance.limitations.lint import lint
from jax_conformance.limitations.tables import load_tables


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see --help)")

    def add(self, *groups: Any) -> None:
        for group in groups:
            for flag, keywords in group.items():
                self.add_argument(flag, **keywords)


def _run(parser: _Parser, argv: Sequence[str]) -> int:
    """Judges a device. Exit 0: nothing new; 1: new failures; 2: the run could not be made or finished."""
    parser.add(options.EXECUTION, options.SELECTION, options.VERDICT)
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: conformance-results")
    parser.add_argument("--workers", type=options.whole_number(1), metavar="N", help="default: by device")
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
    if not parsed.device:
        parser.error("say which device to judge, such as --device=cpu")
    from jax_conformance.harness.runner.run import run_cases

    out = parsed.out or Path("conformance-results")
    settings = options.settings_from(vars(parsed))
    run = run_cases(settings, out, workers=parsed.workers, resume=parsed.resume, confirmations=parsed.recheck)
    print(console_summary(run))
    print(f"report: {out / 'report.md'}")
    return exit_code(run)


def _list(parser: _Parser, argv: Sequence[str]) -> int:
    """Prints one case id a line. No device is opened."""
    parser.add(options.SELECTION)
    settings = options.settings_from(vars(parser.parse_args(argv)))
    sys.stdout.writelines(f"{case.id}\n" for case in in_shard(plan(settings), settings.shard))
    sys.stdout.flush()
    return 0


def _lint(parser: _Parser, argv: Sequence[str]) -> int:
    """Checks that tables are well formed, and that every value in them matches some case."""
    parser.add({"--suite": options.SELECTION["--suite"]})
    parser.add({flag: options.EXECUTION[flag] for flag in ("--device", "--limitations")})
    parsed = parser.parse_args(argv)
    if not parsed.device and not parsed.limitations:
        parser.error("name a table with --limitations=FILE, or a built-in one with --device=NAME")
    entries = load_tables(parsed.device, parsed.limitations or [])
    if problems := lint(entries, every_case(options.settings_from(vars(parsed)))):
        raise UsageError("\n".join(problems))
    print(f"{len(entries)} entries, no problem")
    return 0


COMMANDS = {"list": _list, "lint": _lint}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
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
        print(f"error: {error}", file=sys.stderr)
    except KeyboardInterrupt:
        print("error: interrupted", file=sys.stderr)
    return 2
