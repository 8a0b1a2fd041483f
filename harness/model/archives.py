"""Recordings on disk, one archive a case: its arrays, and an index with `format`, `id` and `takes`.

A case has several takes only if it was first traced alone, or if the full tier went on to its known crashes.
A take has:
  inputs              those that no entry withheld
  uses, unsupported   the program's primitives and dtypes, and those that the backend declares missing
  cost                the compiler's counts if the case has a budget, or null
  ending              null, or the death or the fault of the suite that cut it short, with _FAILURE_KEYS
  calls               in the order in which they were made
A call has these, or only the first three if the process died in it:
  name                how the keys of its arrays start. A derivative's directions follow its arguments
  inputs              several in a batch
  repeat              whether it is the first call once more
  outputs             their structure: "array" for the next one, {"tuple": [...]}, {"list": [...]},
                      {"dict": [[key, ...]]} or {"fields": [[name, ...]]}. Null if it raised, was only
                      compiled, or is a repeat with the same bits
  broken              the safety checks that failed, each with what was seen
  error, error_text   null, or the exception with _FAILURE_KEYS; and its own text
  left_out            only if it was right, and its arrays were not kept
"""

import json
import pickle
import zipfile
from collections import namedtuple
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
import ml_dtypes
import numpy as np

from jax_conformance.harness.model.declarations import ID_CHARACTERS, stable_hash
from jax_conformance.harness.model.errors import UsageError
from jax_conformance.harness.model.files import checksum, replacing
from jax_conformance.harness.model.observations import Failure
from jax_conformance.harness.model.recordings import Arguments, Call, Recording, Take
from jax_conformance.harness.model.results import load_run

FORMAT = 1
FOLDER = "recordings"
INDEX = "index.json"
# Of one case, before compression. An exhaustive case would otherwise fill the disk.
MOST_BYTES = 500_000_000
# Past this size, a case that failed only as expected keeps no array of the calls that were right.
MOST_BYTES_WHOLE = 100_000
# A longer id is cut here, and given a hash.
LONGEST_NAME = 200
_TAKE_KEYS = ("inputs", "uses", "unsupported", "cost")
_FAILURE_KEYS = ("kind", "stage", "message", "inputs", "types", "untried")


def archive_of(run_folder: Path | str, case_id: str) -> Path:
    if not ID_CHARACTERS.fullmatch(case_id):
        raise UsageError(f"{case_id!r} is not the id of a case")
    name = case_id if len(case_id) <= LONGEST_NAME else f"{case_id[:LONGEST_NAME]}-{stable_hash(case_id):x}"
    return Path(run_folder, FOLDER, f"{name}.npz")


def remove_recordings(run_folder: Path) -> None:
    """Those of the cases in its results. Any other file there is not known to be a run's."""
    with suppress(UsageError):
        for case_id in load_run(run_folder, allow_torn_end=True).results:
            archive_of(run_folder, case_id).unlink(missing_ok=True)


def save_arrays(path: Path, groups: Mapping[str, Iterable[Any]]) -> None:
    """Keys are group.position.dtype. NumPy's format has no name for bfloat16, which goes as raw bytes."""
    named: dict[str, Any] = {}
    for group, arrays in groups.items():
        for position, array in enumerate(map(np.asarray, arrays)):
            is_raw = hasattr(ml_dtypes, name := array.dtype.name)
            named[f"{group}.{position}.{name}"] = array.view(f"V{array.itemsize}") if is_raw else array
    with path.open("wb") as file:
        np.savez_compressed(file, **named)


def load_arrays(path: Path) -> dict[str, Arguments]:
    groups: dict[str, Arguments] = {}
    with np.load(path, allow_pickle=False) as archive:
        for key in (key for key in archive.files if key != INDEX):
            group, _, name = key.rsplit(".", 2)
            array = archive[key].view(name) if hasattr(ml_dtypes, name) else archive[key]
            groups[group] = (*groups.get(group, ()), array)
    return groups


def _outline(node: Any) -> Any:
    """A pytree's structure as JSON. A node of another class becomes a named tuple, or a plain one."""
    if node is None or isinstance(node, np.ndarray):
        return None if node is None else "array"
    children, _ = jax.tree.flatten_with_path(node, is_leaf=lambda each: each is not node)
    if type(node) is dict:
        return {"dict": [[key.key, _outline(child)] for (key,), child in children]}
    if children and all(hasattr(key, "name") for (key,), _ in children):
        return {"fields": [[key.name, _outline(child)] for (key,), child in children]}
    return {"list" if type(node) is list else "tuple": [_outline(child) for _, child in children]}


def _filled(outline: Any, leaves: Iterator[np.ndarray]) -> Any:
    if not isinstance(outline, dict):
        return outline and next(leaves)
    ((kind, items),) = outline.items()
    if kind in ("list", "tuple"):
        children = [_filled(each, leaves) for each in items]
        return children if kind == "list" else tuple(children)
    named = {key: _filled(each, leaves) for key, each in items}
    return named if kind == "dict" else namedtuple("Outputs", named, rename=True)(*named.values())  # type: ignore[misc]


def _failure_fields(failure: Failure | None) -> dict[str, Any] | None:
    return {key: getattr(failure, key) for key in _FAILURE_KEYS} if failure else None


def _failure(stored: Mapping[str, Any] | None) -> Failure | None:
    if not stored:
        return None
    values: dict[str, Any] = {key: tuple(x) if isinstance(x, list) else x for key, x in stored.items()}
    return Failure(**{key: values[key] for key in _FAILURE_KEYS})


class Spool:
    """A worker's scratch file for one case. Each step is written before the next, which may kill it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        path.unlink(missing_ok=True)
        self._file = path.open("wb")

    def close(self) -> None:
        with suppress(OSError):
            self._file.close()

    def note(self, take: Take) -> None:
        facts = {key: getattr(take, key) for key in _TAKE_KEYS}
        self._write("take", facts | {"ending": _failure_fields(take.ending)})

    def begin(self, call: Call) -> None:
        self._write("call", {"inputs": call.inputs, "repeat": call.is_repeat}, args=call.args)

    def end(self, recording: Recording) -> None:
        facts = {
            "outputs": _outline(recording.outputs),
            "broken": recording.broken,
            "error": _failure_fields(recording.error),
            "error_text": recording.error_text,
        }
        self._write("end", facts, outputs=jax.tree.leaves(recording.outputs), dissent=recording.dissent)

    def was_right(self) -> None:
        """Of the last call."""
        self._write("right", {})

    def _write(self, step: str, facts: Mapping[str, Any], **arrays: Any) -> None:
        # A case that cannot be recorded is still judged. With no spool, it gets no archive.
        if self._file.closed:
            return
        with suppress(OSError):
            pickle.dump((step, facts, arrays), self._file, protocol=5)
            self._file.flush()
            if self._file.tell() <= MOST_BYTES:
                return
        self.close()
        self.path.unlink()


def _steps(spool: Path) -> Iterator[Any]:
    # A death may tear the last one.
    with spool.open("rb") as file, suppress(EOFError, pickle.UnpicklingError):
        while True:
            yield pickle.load(file)


def keep(
    spool: Path, path: Path, case_id: str, death: Failure | None = None, *, may_thin: bool = False
) -> str:
    """Archives what was spooled. Returns the checksum, or "" if there is nothing or it cannot be written."""
    takes, groups = list[dict[str, Any]](), dict[str, Any]()
    with suppress(OSError):
        thins = may_thin and spool.stat().st_size > MOST_BYTES_WHOLE
        for step, facts, arrays in _steps(spool):
            if step == "take" and not (takes and takes[-1]["inputs"] == facts["inputs"]):
                takes.append({"calls": []})
            calls = takes[-1]["calls"]
            if step == "call":
                calls.append({"name": f"take{len(takes)}-call{len(calls) + 1}"})
            (takes[-1] if step == "take" else calls[-1]).update(facts)
            groups |= {f"{calls[-1]['name']}-{role}": each for role, each in arrays.items()}
            if step == "right" and thins:
                groups |= {f"{calls[-1]['name']}-{role}": () for role in ("args", "outputs")}
                calls[-1]["left_out"] = True
        if not takes:
            return ""
        if death:
            takes[-1]["ending"] = _failure_fields(death)
        path.parent.mkdir(exist_ok=True)
        with replacing(path) as draft:
            save_arrays(draft, groups)
            with zipfile.ZipFile(draft, "a") as archive:
                index = {"format": FORMAT, "id": case_id, "takes": takes}
                # With no date, so that the same calls give the same checksum.
                archive.writestr(zipfile.ZipInfo(INDEX), json.dumps(index, default=str), zipfile.ZIP_DEFLATED)
        return checksum(path)
    return ""


def load_takes(path: Path, expected_checksum: str) -> list[Take]:
    """Raises UsageError, with what is wrong with the file."""
    try:
        if checksum(path) != expected_checksum:
            raise UsageError("is cut short, damaged or of another run")
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > 2 * MOST_BYTES:
                raise UsageError(f"unpacks to more than {2 * MOST_BYTES:,} bytes")
            index = json.loads(archive.read(INDEX))
        if index["format"] != FORMAT:
            raise UsageError(f"has format {index['format']!r}, and this release reads format {FORMAT}")
        groups = load_arrays(path)
        return [_take(stored, groups) for stored in index["takes"]]
    except UsageError as error:
        raise UsageError(f"its recording {error}") from None
    except FileNotFoundError:
        raise UsageError("its recording is missing") from None
    except Exception as error:
        raise UsageError(f"its recording cannot be read ({type(error).__name__})") from error


def _take(stored: Mapping[str, Any], groups: Mapping[str, Arguments]) -> Take:
    take = Take(**{key: stored[key] for key in _TAKE_KEYS}, ending=_failure(stored["ending"]))
    for each in stored["calls"]:
        if each.get("left_out"):
            take.right_inputs += each["inputs"]
            continue
        args, outputs, dissent = (
            groups.get(f"{each['name']}-{x}", ()) for x in ("args", "outputs", "dissent")
        )
        call = Call(args, tuple(each["inputs"]), each["repeat"])
        if "outputs" not in each:
            # The process died in it.
            take.recordings.append(Recording(call, error=take.ending))
            take.ending = None
            break
        tree = _filled(each["outputs"], iter(outputs))
        take.recordings.append(
            Recording(call, tree, each["broken"], dissent, _failure(each["error"]), each["error_text"])
        )
    return take
