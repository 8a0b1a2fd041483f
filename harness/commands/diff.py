"""`diff`: what changed between two runs."""

from collections.abc import Sequence
from pathlib import Path

from jax_conformance.harness.commands.arguments import Parser
from jax_conformance.harness.model.errors import UsageError
from jax_conformance.harness.reports.diff import REGRESSIONS, changes_by_section, diff_text
from jax_conformance.harness.reports.merge import load_one_run
from jax_conformance.harness.reports.summary import why_incomplete


def command(parser: Parser, argv: Sequence[str]) -> int:
    """Compares two runs from their results alone. Exit 1: a regression."""
    parser.add_argument("old", type=Path, metavar="OLD_DIR")
    parser.add_argument("new", type=Path, metavar="NEW_DIR")
    parser.add_argument("--all", action="store_true", help="name every case, not two of each kind")
    parsed = parser.parse_args(argv)
    old, new = load_one_run(parsed.old), load_one_run(parsed.new)
    if old.results.keys().isdisjoint(new.results):
        raise UsageError(f"{parsed.old} and {parsed.new} have no case in common")
    sections = changes_by_section(old, new)
    print(diff_text(old, new, sections, every_case=parsed.all))
    regressed = bool(sections[REGRESSIONS])
    for folder, run in ((parsed.old, old), (parsed.new, new)):
        if (problem := why_incomplete(run)) and not regressed:
            raise UsageError(f"{folder} {problem}")
    return 1 if regressed else 0
