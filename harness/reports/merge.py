"""Joins shards into whole runs, and refuses to pass off a part as the whole."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from jax_conformance.harness.model.errors import UsageError
from jax_conformance.harness.model.results import FILE_NAME, Run, load_run


def run_folders(folders: Iterable[Path]) -> list[Path]:
    """A folder with no results of its own stands for its subfolders, as CI systems unpack artifacts."""
    found = []
    for folder in folders:
        inner = [] if (folder / FILE_NAME).exists() else sorted(folder.glob(f"*/{FILE_NAME}"))
        found += [path.parent for path in inner] or [folder]
    return found


def load_runs(folders: Iterable[Path]) -> list[Run]:
    """One run for each device and JAX version among the folders."""
    groups = defaultdict(list)
    for folder in run_folders(folders):
        run = load_run(folder)
        if len(run.results) != run.header.planned:
            raise UsageError(
                f"{folder} has {len(run.results)} of {run.header.planned} results; finish it with --resume"
            )
        groups[run.header.title].append((folder, run))
    return [_merged(shards) for shards in groups.values()]


def load_one_run(folder: Path) -> Run:
    """A run or a single shard, or the merged shards in a folder's subfolders."""
    folders = run_folders([folder])
    runs = load_runs(folders) if len(folders) > 1 else [load_run(folders[0])]
    if len(runs) > 1:
        raise UsageError(f"{folder} holds {len(runs)} runs; name one of them")
    return runs[0]


def _merged(shards: Sequence[tuple[Path, Run]]) -> Run:
    first_folder, first = shards[0]
    count = int(first.header.shard.partition("/")[2])
    seen: dict[str, Path] = {}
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
    if len(seen) < count:
        missing = next(i for i in range(1, count + 1) if f"{i}/{count}" not in seen)
        raise UsageError(
            f"shard {missing}/{count} of {first.header.title} is missing ({len(seen)} were given)"
        )
    results = {case_id: result for _, run in shards for case_id, result in run.results.items()}
    if len(results) < sum(len(run.results) for _, run in shards):
        raise UsageError(f"the shards of {first.header.title} overlap: a case is in two of them")
    return Run(replace(first.header, shard="1/1", planned=len(results)), dict(sorted(results.items())))
