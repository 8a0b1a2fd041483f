"""`bug-reports`: a text to file upstream for each fault that has no report yet."""

import signal
from collections.abc import Sequence
from pathlib import Path

from jax_conformance.harness.commands.arguments import Parser, add_case_options, device_settings
from jax_conformance.harness.model.errors import printable
from jax_conformance.harness.model.ownership import exclusive


def command(parser: Parser, argv: Sequence[str]) -> int:
    """Writes a Markdown file, with a script, for each entry in force that is a fault and has no link."""
    parser.add_argument("entries", nargs="*", metavar="ENTRY", help="default: all such entries")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    add_case_options(parser)
    parsed = parser.parse_intermixed_args(argv)
    settings = device_settings(parser, parsed)
    from jax_conformance.harness.reports.bug_reports import write_bug_reports

    # So that a cancelled job ends its worker too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    parsed.out.mkdir(parents=True, exist_ok=True)
    with exclusive(parsed.out):
        for line in write_bug_reports(settings, parsed.entries, parsed.out):
            print(printable(line), flush=True)
    return 0
