"""The command line. Commands import what they need, so that `--help` and `report` do without JAX."""

import importlib
import io
import os
import signal
import sys
import traceback
from collections.abc import Sequence

from jax_conformance.harness.commands.arguments import Parser
from jax_conformance.harness.model.errors import UsageError, printable, suggestion

COMMANDS = (
    "rejudge",
    "list",
    "lint",
    "report",
    "diff",
    "update-limitations",
    "repro",
    "bug-reports",
    "probe",
    "check",
    "fuzz",
)


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A message that the terminal's encoding lacks a letter for must not end the run.
        sys.stdout.reconfigure(errors="backslashreplace")
    # A cancelled job or a closed terminal should lose and leave no more than Ctrl-C does. `nohup` is obeyed.
    handled = [each for each in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(each) == signal.SIG_DFL]
    for number in handled:
        signal.signal(number, signal.default_int_handler)
    try:
        name = words.pop(0) if words and not words[0].startswith("-") else ""
        if name and name not in COMMANDS:
            raise UsageError(f"unknown command {name!r}{suggestion(name, COMMANDS)}")
        command = importlib.import_module(f"{__package__}.{name.replace('-', '_') or 'run'}").command
        parser = Parser(f"jax-conformance {name}".strip(), description=command.__doc__, allow_abbrev=False)
        if not name:
            parser.epilog = f"Other commands, each with its own --help: {', '.join(COMMANDS)}."
        return int(command(parser, words))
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
    finally:
        for number in handled:
            signal.signal(number, signal.SIG_DFL)
    return 2
