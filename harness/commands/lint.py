"""`lint`: problems in limitations tables."""

from collections.abc import Sequence

from jax_conformance.harness.commands.arguments import Parser, named_tables
from jax_conformance.harness.model.catalogue import every_case
from jax_conformance.harness.model.errors import UsageError
from jax_conformance.harness.runs import options
from jax_conformance.harness.tables.lint import lint


def command(parser: Parser, argv: Sequence[str]) -> int:
    """Checks that tables are well formed, and that every value in them matches some case."""
    parser.add(options.TABLES)
    parsed = parser.parse_args(argv)
    if not parsed.device and not parsed.limitations:
        parser.error("name a table with --limitations=FILE, or a built-in one with --device=NAME")
    entries = named_tables(parsed)
    if problems := lint(entries, every_case(parsed.suite or ())):
        raise UsageError("\n".join(problems))
    print(f"{len(entries)} entries, no problem")
    return 0
