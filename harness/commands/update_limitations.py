"""`update-limitations`: a table brought up to date with runs."""

from collections.abc import Sequence
from pathlib import Path

from jax_conformance.harness.commands.arguments import Parser
from jax_conformance.harness.model.errors import printable
from jax_conformance.harness.model.results import FILE_NAME, load_run
from jax_conformance.harness.model.settings import FINDINGS_FILE
from jax_conformance.harness.reports.merge import run_folders


def command(parser: Parser, argv: Sequence[str]) -> int:
    """Drafts entries for the new failures in runs or campaigns of one device, and prunes stale entries.

    Exit 1: some case still fails with the new table.
    """
    parser.add_argument("folders", nargs="+", type=Path, metavar="DIR")
    target = parser.add_mutually_exclusive_group(required=True)
    target.add_argument("--file", type=Path, help="the table to write or revise")
    target.add_argument(
        "--built-in",
        action="store_true",
        help="revise the device's built-in tables for the runs' JAX release",
    )
    parsed = parser.parse_intermixed_args(argv)
    from jax_conformance.harness.runs.new_release import update_built_in
    from jax_conformance.harness.runs.proof import Proof
    from jax_conformance.harness.runs.update import update_limitations

    findings = [path for folder in parsed.folders if (path := folder / FINDINGS_FILE).is_file()]
    only_fuzzed = [path.parent for path in findings if not (path.parent / FILE_NAME).exists()]
    folders = run_folders(folder for folder in parsed.folders if folder not in only_fuzzed)
    proof = Proof({folder: load_run(folder) for folder in folders})
    runs = list(proof.runs.values())
    changes = (
        update_built_in(runs, proof, proof.rejudged)
        if parsed.built_in
        else update_limitations(runs, parsed.file, findings, proof, proof.rejudged)
    )
    print(printable("\n".join(changes)) or "nothing to change")
    return 1 if proof.still_failing else 0
