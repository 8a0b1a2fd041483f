"""Keeps a command from replacing a file that it did not write, or one that another command is writing."""

import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from jax_conformance.harness.model.errors import UsageError
from jax_conformance.harness.model.files import checksum_of

LOCK_FILE = ".jax-conformance.lock"
# Larger than any report, so that someone's huge file is refused unread.
MAX_BYTES = 1_000_000_000
# Of the short scripts that `fuzz`, `check` and `repro` write, and of their StableHLO.
SCRIPT_DOCSTRING = '"""A fault in a JAX backend. This exits 0 once it is fixed."""'
KERNEL_DOCSTRING = '"""A kernel differs from its reference. This exits 0 once it is fixed."""'
_SCRIPT_OPENINGS = {
    ".py": f"{re.escape(SCRIPT_DOCSTRING)}|{re.escape(KERNEL_DOCSTRING)}",
    ".mlir": r"(#loc.*\n)*module @",
}
_SEAL = re.compile(r"(?m)^(?:<!--|#|//) jax-conformance sha256 ([0-9a-f]{16})(?: -->)?\n?")


@contextmanager
def exclusive(path: Path) -> Iterator[None]:
    """Holds a folder that exists, or a file. The system releases the lock if its holder is killed."""
    # A file's lock is kept elsewhere, so as to leave nothing beside a table in the user's repository.
    elsewhere = Path(tempfile.gettempdir(), _digest(repr((os.getuid(), path.resolve()))) + LOCK_FILE)
    lock_file = path / LOCK_FILE if path.is_dir() else elsewhere
    try:
        lock = FileLock(lock_file).acquire(blocking=False)
    except Timeout:
        raise UsageError(f"{path} is in use by another jax-conformance command; wait until it ends") from None
    with lock:
        yield


def _digest(text: str) -> str:
    return checksum_of(text.encode())


def sealed(text: str, comment: str = "<!-- {} -->") -> str:
    """With a last line by which a later command can tell that nobody has edited the text."""
    text = re.sub("\r\n?", "\n", text).rstrip("\n") + "\n"
    return f"{text}{comment.format(f'jax-conformance sha256 {_digest(text)}')}\n"


def is_free(path: Path) -> bool:
    """Whether writing there loses nothing, as with an empty file or /dev/stdout."""
    return not path.is_file() or not path.stat().st_size


def is_unedited(path: Path, opening: str) -> bool:
    """Whether the file starts as the pattern says, and ends in its seal. JSON has no place for one."""
    if not path.is_file() or path.stat().st_size > MAX_BYTES:
        return False
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    is_sealed = any(x.end() == len(text) and x[1] == _digest(text[: x.start()]) for x in _SEAL.finditer(text))
    return bool(re.match(opening, text)) and (is_sealed or path.suffix in (".json", ".jsonl"))


def refuse_to_replace(path: Path) -> UsageError:
    return UsageError(
        f"{path} was not written by this command, or was edited since; move it, or change --out"
    )


def scripts_of(index: Path, stem: str) -> dict[Path, str]:
    """The openings of the scripts named `stem`-N, which a command may write again.

    A copy has its original's seal, so a script is the command's own only if `index` names it too.
    """
    listed = index.read_text(encoding="utf-8-sig", errors="replace") if index.is_file() else ""
    openings = {}
    for path in index.parent.glob(f"{stem}-*"):
        name = path.relative_to(index.parent).with_suffix("").as_posix()
        if re.fullmatch(rf"{stem}-\d+", name) and path.suffix in _SCRIPT_OPENINGS:
            if f'"{name}.py"' not in listed and not is_free(path):
                raise refuse_to_replace(path)
            openings[path] = _SCRIPT_OPENINGS[path.suffix]
    return openings


def remove_own(openings: Mapping[Path, str]) -> None:
    """Removes all of these files, or none if one does not start as its pattern says or was edited."""
    for path, opening in openings.items():
        if not is_free(path) and not is_unedited(path, opening):
            raise refuse_to_replace(path)
    for path in openings:
        path.unlink(missing_ok=True)
