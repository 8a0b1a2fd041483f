"""Keeps a command from replacing a file that it did not write, or one that another command is writing."""

import hashlib
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from jax_conformance.harness.model.errors import UsageError

LOCK_FILE = ".jax-conformance.lock"
# Larger than any report, so that someone's huge file is refused unread.
MAX_BYTES = 1_000_000_000
# Of the short scripts that `fuzz`, `check` and `repro` write, and of their StableHLO.
SCRIPT_DOCSTRING = '"""A fault in a JAX backend. This exits 0 once it is fixed."""'
_SCRIPT_OPENINGS = {".py": re.escape(SCRIPT_DOCSTRING), ".mlir": r"(#loc.*\n)*module @"}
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
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def sealed(text: str, comment: str = "<!-- {} -->") -> str:
    """With a last line by which a later command can tell that nobody has edited the text."""
    text = re.sub("\r\n?", "\n", text).rstrip("\n") + "\n"
    return f"{text}{comment.format(f'jax-conformance sha256 {_digest(text)}')}\n"


def is_free(path: Path) -> bool:
    """Whether writing there loses nothing, as with an empty file or /dev/stdout."""
    return not path.is_file() or not path.stat().st_size


def is_unedited(path: Path, opening: str) -> bool:
    """Whether the file starts as the pattern says, and matches its seal. The first release wrote no seal."""
    if not path.is_file() or path.stat().st_size > MAX_BYTES:
        return False
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    seals = list(_SEAL.finditer(text))
    intact = not seals or (
        seals[-1].end() == len(text) and seals[-1][1] == _digest(text[: seals[-1].start()])
    )
    return bool(re.match(opening, text)) and intact


def refuse_to_replace(path: Path) -> UsageError:
    return UsageError(
        f"{path} was not written by this command, or was edited since; move it, or change --out"
    )


def script_openings(paths: Iterable[Path]) -> dict[Path, str]:
    return {path: _SCRIPT_OPENINGS[path.suffix] for path in paths if path.suffix in _SCRIPT_OPENINGS}


def remove_own(openings: Mapping[Path, str]) -> None:
    """Removes all of these files, or none if one does not start as its pattern says or was edited."""
    for path, opening in openings.items():
        if not is_free(path) and not is_unedited(path, opening):
            raise refuse_to_replace(path)
    for path in openings:
        path.unlink(missing_ok=True)
