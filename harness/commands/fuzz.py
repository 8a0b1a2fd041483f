"""`fuzz`: generated programs on one device."""

import math
import time
from collections.abc import Sequence

from jax_conformance.harness.commands.arguments import Parser, add_program_options, device_settings
from jax_conformance.harness.model.errors import UsageError, printable
from jax_conformance.harness.model.ownership import exclusive
from jax_conformance.harness.model.settings import FINDINGS_FILE
from jax_conformance.harness.reports.progress import status_line
from jax_conformance.harness.runs import options
from jax_conformance.harness.tables.layers import load_tables

DEFAULT_PROGRAMS = 2000
MOST_ERRORS_SHOWN = 5


def command(parser: Parser, argv: Sequence[str]) -> int:
    """Generates programs, and shrinks those that fail. Exit 0: no new finding; 1: some; 2: incomplete."""
    add_program_options(parser)
    parser.add(options.pick("--shard", "--compile-only", "--target-config"))
    parser.add_argument("--seed", type=options.whole_number(0), metavar="N", help="default: 0")
    length = parser.add_mutually_exclusive_group()
    length.add_argument(
        "--programs",
        type=options.whole_number(1),
        metavar="N",
        help=f"of all shards (default: {DEFAULT_PROGRAMS})",
    )
    length.add_argument("--minutes", type=options.minutes, metavar="M", help="start programs for this long")
    parser.add_argument("--workers", type=options.whole_number(1), metavar="N", help="default: by the device")
    parsed = parser.parse_args(argv)
    settings = device_settings(parser, parsed)
    programs = math.inf if parsed.minutes else parsed.programs or DEFAULT_PROGRAMS
    if int(settings.shard.partition("/")[0]) > programs:
        raise UsageError(f"shard {settings.shard} has none of the {programs} programs")
    # A bad table is refused before the device is opened.
    load_tables(None, settings.limitations)
    from jax_conformance.harness.device.description import describe
    from jax_conformance.harness.device.probe import measure_products
    from jax_conformance.harness.device.supervisor import Supervisor
    from jax_conformance.harness.reports.campaign import Folder, findings_text
    from jax_conformance.harness.runs.campaign import Campaign

    with Supervisor(settings) as supervisor:
        settings = measure_products(supervisor)
        device, started = supervisor.call(describe), time.monotonic()
    parsed.out.mkdir(parents=True, exist_ok=True)
    with exclusive(parsed.out), status_line() as show:
        folder = Folder(parsed.out, settings, device.kind, device.is_platform)
        folder.clear()
        campaign, saved = Campaign(settings, programs, 60 * (parsed.minutes or math.inf), device.chips), 0
        findings = campaign.findings()

        def progress() -> str:
            mode = ", only compiled," if settings.compile_only else ""
            new = len([finding for finding in findings if not finding.known])
            return (
                f"{campaign.ran:,} programs{mode} in {time.monotonic() - started:.0f} s: "
                f"{campaign.failed:,} failed, from {new} new and {len(findings) - new} known causes"
            )

        def save() -> None:
            nonlocal saved, findings
            if saved != len(campaign.faults):
                saved, findings = len(campaign.faults), campaign.findings()
                folder.save(findings)
            show(progress())

        try:
            campaign.run(parsed.workers or device.workers, save)
        finally:
            save()
    lines = [*findings_text(findings, parsed.out), f"{progress()}; see {parsed.out / FINDINGS_FILE}"]
    lines += [f"{count:,} of them got no verdict: {why}" for why, count in campaign.unjudged.most_common()]
    for index, message in sorted(campaign.errors.items())[:MOST_ERRORS_SHOWN]:
        lines.append(f"program {index} was not judged, by a fault of jax-conformance: {message}")
    if campaign.was_interrupted:
        lines.append("interrupted; what was found is kept")
    print(printable("\n".join(lines)))
    if any(not finding.known for finding in findings):
        return 1
    is_mostly_unjudged = campaign.unjudged.total() > campaign.ran / 2
    return 2 if campaign.errors or campaign.was_interrupted or is_mostly_unjudged else 0
