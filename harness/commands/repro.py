"""`repro`: one case as a folder that stands alone."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from jax_conformance.harness.commands.arguments import Parser, add_case_options, case_settings
from jax_conformance.harness.judging.cases.verdict import MAX_MESSAGE
from jax_conformance.harness.model.declarations import EXHAUSTIVE
from jax_conformance.harness.model.errors import printable
from jax_conformance.harness.model.ownership import exclusive


def command(parser: Parser, argv: Sequence[str]) -> int:
    """Writes a folder that reproduces one case with only JAX, NumPy and SciPy."""
    parser.add_argument("case_id", metavar="CASE_ID")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument("--input", metavar="NAME", help="default: the first that fails")
    add_case_options(parser)
    parsed = parser.parse_args(argv)
    (settings, run), out = case_settings(parser, parsed), parsed.out
    from jax_conformance.harness.reports.repro import SHORT, own_files, write_notes, write_script
    from jax_conformance.harness.runs.evidence import Source
    from jax_conformance.harness.runs.repro import case_named, gather, script_fails

    case = case_named(settings, parsed.case_id, parsed.input)
    settings = replace(settings, only=[case.id], tier="full", sample=1, exhaustive=case.tier == EXHAUSTIVE)
    own_files(out, settings)
    source = Source.of(settings, run, parsed.folder)
    out.mkdir(parents=True, exist_ok=True)
    # Made aside and moved in at the end, so that a failure leaves the last repro whole.
    with exclusive(out), tempfile.TemporaryDirectory(dir=out, prefix=".repro-") as folder:
        exhibit = gather(source, case, parsed.input, draft := Path(folder))
        write_script(exhibit, source, draft)
        cpu_fails = bool(exhibit.failures) if settings.device == "cpu" else script_fails(draft, "cpu")
        write_notes(exhibit, source, draft, cpu_fails=cpu_fails)
        for path in own_files(out, settings):
            path.unlink()
        for path in draft.iterdir():
            path.replace(out / path.name)
    failures, device = exhibit.failures, settings.device
    outcome = f"fails on {device}: {str(failures[0])[:MAX_MESSAGE]}" if failures else f"passes on {device}"
    short = f", and the same fault in a few lines as {out / SHORT}.py" if exhibit.short else ""
    on_cpu = f"On the CPU it {'fails' if cpu_fails else 'passes'}."
    print(printable(f"{case.id} {outcome}\n{on_cpu} Wrote {out / 'repro.py'}{short}"))
    return 0
