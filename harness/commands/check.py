"""`check`: one program of the user's own, on one device."""

import sys
import time
from collections.abc import Sequence
from functools import partial

from jax_conformance.harness.commands.arguments import Parser, add_program_options, device_settings
from jax_conformance.harness.device.forking import start_server
from jax_conformance.harness.model.errors import printable
from jax_conformance.harness.model.ownership import exclusive
from jax_conformance.harness.model.settings import CHECK_MINUTES
from jax_conformance.harness.reports.program import PAGE, clear_findings, save_findings
from jax_conformance.harness.reports.progress import status_line
from jax_conformance.harness.runs import options
from jax_conformance.harness.tables.layers import load_tables

EXIT_CODES = {"right": 0, "wrong": 1, "undecided": 2}
MOST_SCRIPTS = 3


def command(parser: Parser, argv: Sequence[str]) -> int:
    """Judges a program of your own. Exit 0: right; 1: wrong; 2: undecided, or it could not be checked."""
    parser.add_argument(
        "program", metavar="FILE.py:NAME", help="a function of no arguments that returns (fn, args)"
    )
    parser.add_argument(
        "--against",
        metavar="FILE.py:NAME",
        help="judge fn as a kernel, against this plain JAX function of the same arguments",
    )
    add_program_options(parser)
    parser.add_argument(
        "--minutes",
        type=options.minutes,
        default=CHECK_MINUTES,
        metavar="M",
        help="for the whole check (default: %(default)g)",
    )
    parsed = parser.parse_args(argv)
    settings, deadline = device_settings(parser, parsed), time.monotonic() + 60 * parsed.minutes
    for name in (parsed.program, parsed.against):
        if name is not None and not all(name.rpartition(":")):
            parser.error(
                f"name the function too, as in {name.rstrip(':')}:NAME"
                if "." in name
                else f"name the file too, as in FILE.py:{name.strip(':') or 'NAME'}"
            )
    # A bad table is refused before the device is opened.
    load_tables(None, settings.limitations)
    start_server()
    from jax_conformance.harness.reduction.kernel_script import kernel_files
    from jax_conformance.harness.reduction.shrinking import short_scripts
    from jax_conformance.harness.runs.checking import Interrupted, check_isolated, from_files

    parsed.out.mkdir(parents=True, exist_ok=True)
    with exclusive(parsed.out):
        clear_findings(parsed.out)
        try:
            with status_line() as show:
                findings = check_isolated(
                    partial(from_files, parsed.program, parsed.against),
                    settings,
                    show,
                    deadline,
                    MOST_SCRIPTS,
                )
        except Interrupted as interruption:
            findings = interruption.findings
        parts = findings.parts
        files = {n: kernel_files(x, parsed.program, settings) for n, x in parts.items() if parsed.against}
        # The verdict is kept first, in case the wait for shrinking is cut short.
        names = save_findings(findings, parsed.program, parsed.out, files)
        print(printable(str(findings)), flush=True)
        if parts and not files:
            print("writing short scripts", file=sys.stderr, flush=True)
            scripts = dict(
                zip(parts, [*short_scripts(settings, list(parts.values()), deadline)], strict=False)
            )
            names = save_findings(findings, parsed.program, parsed.out, scripts)
        for name in names:
            print(printable(f"repro: {parsed.out / name}"))
    print(printable(f"report: {parsed.out / PAGE}"))
    return EXIT_CODES[findings.verdict]
