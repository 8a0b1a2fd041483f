"""`rejudge`: a stored run under other tables, with no device."""

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from jax_conformance.harness.commands.arguments import Parser, stored_settings
from jax_conformance.harness.commands.run import conclusion
from jax_conformance.harness.model.errors import printable
from jax_conformance.harness.model.ownership import exclusive, is_free, refuse_to_replace
from jax_conformance.harness.model.results import FILE_NAME, load_run
from jax_conformance.harness.reports.progress import status_line
from jax_conformance.harness.reports.saving import check_run_folder, remove_reports, write_reports
from jax_conformance.harness.runs import options

MOST_NAMED = 10


def command(parser: Parser, argv: Sequence[str]) -> int:
    """Judges a run's recordings again. It writes a run's files, and has a run's exit codes."""
    parser.add_argument("folder", type=Path, metavar="DIR", help="the --out of a run or a shard")
    parser.add(options.pick("--limitations", "--strict", "--suite"))
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parsed = parser.parse_args(argv)
    folder, out = parsed.folder, parsed.out
    if out.resolve() == folder.resolve() or folder.is_file():
        parser.error("name the run's folder, and another for --out, so that the run's own results stay")
    earlier = load_run(folder, allow_torn_end=True)
    settings = replace(stored_settings(earlier.header, parsed), strict=parsed.strict)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from jax_conformance.harness.model.archives import archive_of, remove_recordings
    from jax_conformance.harness.runs.rejudge import Rejudging, stored_setup

    rejudging = Rejudging(earlier, folder, settings, stored_setup(folder, earlier.header, settings))
    names = [f"[{name}]" for name in sorted(rejudging.edited)]
    listed = " ".join(names[:MOST_NAMED]) + (
        f" and {len(names) - MOST_NAMED} more" if names[MOST_NAMED:] else ""
    )
    print(
        printable(f"{earlier.header.title}; entries that differ from the run's: {listed or 'none'}"),
        flush=True,
    )
    out.mkdir(parents=True, exist_ok=True)
    with exclusive(out):
        check_run_folder(out)
        if not is_free(out / FILE_NAME) and not load_run(out, allow_torn_end=True).header.rejudged:
            raise refuse_to_replace(out / FILE_NAME)
        with status_line() as show:
            run = rejudging.run(every_recording=True, on_status=show)
        run.header = replace(run.header, rejudged=True)
        remove_reports(out)
        remove_recordings(out)
        run.save(out)
        for result in (each for each in run.results.values() if each.recording):
            copy = archive_of(out, result.id)
            copy.parent.mkdir(exist_ok=True)
            # The result says so already.
            with suppress(FileNotFoundError):
                shutil.copyfile(archive_of(folder, result.id), copy)
        write_reports(run, out)
    return conclusion(run, out)
