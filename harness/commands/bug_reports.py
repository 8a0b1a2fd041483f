"""`bug-reports`: a text to file upstream for each fault that has no report yet."""

from collections.abc import Sequence
from pathlib import Path

from jax_conformance.harness.commands.arguments import Parser, add_case_options, case_settings
from jax_conformance.harness.model.errors import printable
from jax_conformance.harness.model.ownership import exclusive


def command(parser: Parser, argv: Sequence[str]) -> int:
    """Writes a Markdown file, with a script, for each entry in force that is a fault and has no link."""
    parser.add_argument("entries", nargs="*", metavar="ENTRY", help="default: all such entries")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    add_case_options(parser)
    parsed = parser.parse_intermixed_args(argv)
    settings, run = case_settings(parser, parsed)
    from jax_conformance.harness.reports.bug_reports import replaceable_path, write_bug_report
    from jax_conformance.harness.runs.bug_reports import example_of, unreported_faults
    from jax_conformance.harness.runs.evidence import Source

    parsed.out.mkdir(parents=True, exist_ok=True)
    with exclusive(parsed.out):
        source, ready = Source.of(settings, run, parsed.folder), 0
        entries = unreported_faults(source.checked.entries, parsed.entries)
        for entry in entries:
            replaceable_path(entry, parsed.out)
        for entry in entries:
            example = example_of(entry, source)
            path = write_bug_report(entry, example, source, parsed.out)
            ready += not example.shortfall
            state = f"not ready: {example.shortfall}" if example.shortfall else "ready to file"
            print(printable(f"{path}: {state}"), flush=True)
    print(f"Faults with no link: {ready} ready to file, {len(entries) - ready} not ready")
    return 0
