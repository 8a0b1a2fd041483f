"""`update-limitations`: a table brought up to date with runs."""

from collections.abc import Sequence
from pathlib import Path

from jax_conformance.harness.commands.arguments import Parser
from jax_conformance.harness.model.errors import printable
from jax_conformance.harness.model.results import load_run
from jax_conformance.harness.reports.merge import run_folders


def command(parser: Parser, argv: Sequence[str]) -> int:
    """Drafts entries for the new failures in runs of one device, and prunes stale entries."""
    parser.add_argument("folders", nargs="+", type=Path, metavar="DIR")
    parser.add_argument("--file", type=Path, required=True, help="the table to write or revise")
    parsed = parser.parse_intermixed_args(argv)
    from jax_conformance.harness.runner.update import update_limitations

    changes = update_limitations([load_run(folder) for folder in run_folders(parsed.folders)], parsed.file)
    print(printable("\n".join(changes)) or "nothing to change")
    return 0
