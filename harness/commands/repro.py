"""`repro`: one case as a folder that stands alone."""

from collections.abc import Sequence
from pathlib import Path

from jax_conformance.harness.commands.arguments import Parser, add_case_options, device_settings
from jax_conformance.harness.model.errors import printable


def command(parser: Parser, argv: Sequence[str]) -> int:
    """Writes a folder that reproduces one case with only JAX, NumPy and SciPy."""
    parser.add_argument("case_id", metavar="CASE_ID")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument("--input", metavar="NAME", help="default: the first that fails")
    add_case_options(parser)
    parsed = parser.parse_args(argv)
    settings = device_settings(parser, parsed)
    from jax_conformance.harness.reports.repro import write_repro

    print(printable(write_repro(settings, parsed.case_id, parsed.input, parsed.out)))
    return 0
