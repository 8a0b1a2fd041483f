"""Joins shards into whole runs, and never passes off a part as the whole."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from jax_conformance.harness.model.errors import UsageError
from jax_conformance.harness.model.results import FILE_NAME, Run, load_run


class Merged(NamedTuple):
    # One for each device and JAX version.
    runs: list[Run]
    # A line for each folder that cannot be read, and for each device whose shards do not fit together.
    left_out: list[str]


def run_folders(folders: Iterable[Path]) -> list[Path]:
    """A folder with no results of its own stands for its subfolders, as CI systems unpack artifacts."""
    found = []
    for folder in folders:
        inner = [] if (folder / FILE_NAME).exists() else sorted(folder.glob(f"*/{FILE_NAME}"))
        found += [path.parent for path in inner] or [folder]
    return found


def load_runs(folders: Iterable[Path]) -> Merged:
    """What is wrong with one device's results keeps no other out of the report."""
    groups, merged = defaultdict(list), Merged([], [])
    for folder in run_folders(folders):
        try:
            run = load_run(folder, allow_torn_end=True)
            groups[run.header.device, run.header.title].append((folder, run))
        except UsageError as error:
            merged.left_out.append(str(error))
    for shards in groups.values():
        try:
            merged.runs.append(_merged(shards))
        except UsageError as error:
            merged.left_out.append(str(error))
    if merged.left_out and not merged.runs:
        raise UsageError(merged.left_out[0])
    return merged


def load_one_run(folder: Path) -> Run:
    """A run or a single shard, or all the shards in a folder's subfolders."""
    folders = run_folders([folder])
    runs, left_out = load_runs(folders) if len(folders) > 1 else ([load_run(folders[0])], [])
    if problems := [*left_out, *runs[0].gaps]:
        raise UsageError(problems[0])
    if len(runs) > 1:
        raise UsageError(f"{folder} holds {len(runs)} runs; name one of them")
    return runs[0]


def _merged(shards: Sequence[tuple[Path, Run]]) -> Run:
    first_folder, first = shards[0]
    count = int(first.header.shard.partition("/")[2])
    seen: dict[str, Path] = {}
    gaps = []
    for folder, run in shards:
        differing = [name for name in first.header.differences(run.header) if name != "shard"]
        if not run.header.shard.endswith(f"/{count}"):
            differing.append("number of shards")
        if differing:
            raise UsageError(f"{first_folder} and {folder} are not shards of one run: {differing[0]} differs")
        if run.header.shard in seen:
            raise UsageError(
                f"{seen[run.header.shard]} and {folder} overlap: both are shard {run.header.shard}"
            )
        seen[run.header.shard] = folder
        if len(run.results) != run.header.planned:
            gaps.append(
                f"{folder} has {len(run.results)} of {run.header.planned} results; finish it with --resume"
            )
    if len(seen) < count:
        missing = next(i for i in range(1, count + 1) if f"{i}/{count}" not in seen)
        gaps.append(f"shard {missing}/{count} of {first.header.title} is missing ({len(seen)} were given)")
    results = {case_id: result for _, run in shards for case_id, result in run.results.items()}
    if len(results) < sum(len(run.results) for _, run in shards):
        raise UsageError(f"the shards of {first.header.title} overlap: a case is in two of them")
    date = min(run.header.date for _, run in shards)
    header = replace(first.header, shard="1/1", planned=len(results), date=date)
    return Run(header, dict(sorted(results.items())), gaps)
