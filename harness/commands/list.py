"""`list`: the ids of the selected cases."""

import sys
from collections.abc import Sequence

from jax_conformance.harness.commands.arguments import Parser
from jax_conformance.harness.model.settings import Settings
from jax_conformance.harness.runs import options
from jax_conformance.harness.runs.plan import in_shard, plan


def command(parser: Parser, argv: Sequence[str]) -> int:
    """Prints one case id a line. No device is opened."""
    parser.add(options.SELECTION)
    settings = Settings.from_mapping(vars(parser.parse_args(argv)))
    sys.stdout.writelines(f"{case.id}\n" for case in in_shard(plan(settings.selection), settings.shard))
    sys.stdout.flush()
    return 0
