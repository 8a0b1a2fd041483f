"""`report`: Markdown or HTML from stored results."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from jax_conformance.harness.commands.arguments import Parser, named_tables
from jax_conformance.harness.model.catalogue import every_case
from jax_conformance.harness.model.errors import UsageError
from jax_conformance.harness.reports.fault_summary import fault_summary
from jax_conformance.harness.reports.merge import load_runs
from jax_conformance.harness.reports.model import table_view
from jax_conformance.harness.reports.render import render
from jax_conformance.harness.reports.saving import write_report
from jax_conformance.harness.reports.summary import why_incomplete
from jax_conformance.harness.runs import options


def command(parser: Parser, argv: Sequence[str]) -> int:
    """Renders runs, with their shards merged, or a device's table alone. No device is opened.

    Exit 2: a run is incomplete, as the report then says.
    """
    parser.add_argument("folders", nargs="*", type=Path, metavar="DIR", help="the --out of a run or a shard")
    parser.add(options.TABLES)
    parser.add_argument("--format", type=str.lower, choices=("md", "html"), help="default: by --out, else md")
    parser.add_argument("--out", type=Path, metavar="FILE", help="default: standard output")
    parser.add_argument(
        "--baseline", type=Path, action="append", metavar="DIR", help="earlier runs, to say what has changed"
    )
    parser.add_argument("--summary", action="store_true", help="the worst faults in each built-in table")
    parsed = parser.parse_intermixed_args(argv)
    if parsed.summary:
        if parsed.folders or parsed.device or parsed.limitations or parsed.suite or _format(parsed) != "md":
            parser.error("--summary is Markdown about the built-in tables, and takes only --out")
        _write(fault_summary(), parsed.out)
        return 0
    table = None
    if parsed.device or parsed.limitations:
        name = parsed.device or ", ".join(parsed.limitations)
        table = table_view(name, named_tables(parsed), every_case(parsed.suite or ()))
    elif not parsed.folders:
        parser.error("name the folders of runs, or a table with --device=NAME")
    runs, left_out = load_runs(parsed.folders)
    baselines = load_runs(parsed.baseline or ())
    left_out += [f"of the baseline, {problem}" for problem in baselines.left_out]
    _write(render(runs, table, _format(parsed), baselines=baselines.runs, left_out=left_out), parsed.out)
    incomplete = (f"{run.header.title} {problem}" for run in runs if (problem := why_incomplete(run)))
    if problems := [*left_out, *(gap for run in runs for gap in run.gaps), *incomplete]:
        raise UsageError(problems[0])
    return 0


def _format(parsed: argparse.Namespace) -> str:
    by_suffix = "html" if parsed.out and parsed.out.suffix.lower() == ".html" else "md"
    return str(parsed.format or by_suffix)


def _write(text: str, out: Path | None) -> None:
    if out:
        write_report(text, out)
    else:
        sys.stdout.buffer.write(text.encode())
