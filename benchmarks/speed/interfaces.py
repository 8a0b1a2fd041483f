"""Times each command, through each interface, on a small input and a large one.

Usage: python benchmarks/speed/interfaces.py RUN_DIR, where the folder has a standard run on the CPU.
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from commands import HERE, SCRIPT, python

CPU, SUBJECTS = "--device=cpu", HERE / "subjects.py"
# Three functions with known faults, so that a run of them has recordings.
FEW, MANY = "--only=cbrt,expm,median", "--tier=smoke"
PYTEST = "-m", "pytest", "-q", HERE.parents[1] / "suites", CPU, "-n", 2

Words = tuple[object, ...]


def rows(large: Path, scratch: Path) -> Iterator[tuple[str, Words, Words]]:
    small = scratch / "small"

    def cli(name: str, first: Words, second: Words = (), *, out: str = "") -> tuple[str, Words, Words]:
        def words(size: str, own: Words) -> Words:
            command = [word for word in name.split() if word != "run"]
            return own and (SCRIPT, *command, *own, *[f"--out={scratch / (size + out)}"] * (out != "-"))

        return name, words("small", first), words("large", second)

    yield cli("run", (CPU, FEW), (CPU, MANY))
    yield "pytest", (*PYTEST, FEW), (*PYTEST, MANY)
    yield "absltest", ("-m", "jax_conformance.suites.test_conformance", CPU, FEW), ()
    yield cli("list", (FEW,), ("--tier=full",), out="-")
    yield cli("lint", (CPU,), out="-")
    yield cli("probe", (CPU,), out="-")
    yield cli("report", (small,), (large,), out=".html")
    yield cli("diff", (small, small), (large, large), out="-")
    yield cli("rejudge", (small,), (large,), out="-judged")
    table = f"--file={scratch / 'table.toml'}"
    yield cli("update-limitations", (small, table), (large, table), out="-")
    yield cli("repro", ("lax.cbrt.float32.jit", CPU), ("linalg.expm.float32.n-1.jit", CPU), out="-repro")
    yield cli("bug-reports", (CPU, "nearest-quantile-rounds-a-tie-down"), out="-bugs")
    yield cli("fuzz", (CPU, "--programs=20"), (CPU, "--programs=500"), out="-fuzz")
    for kind, flags in (("program", ()), ("kernel", (f"--against={SUBJECTS}:attention",))):
        names = f"small_{kind}", f"large_{kind}"
        _, *commands = cli("check", *((f"{SUBJECTS}:{name}", CPU, *flags) for name in names), out=f"-{kind}")
        yield f"check, a {kind}", *commands
        yield f"check(), a {kind}", *((SUBJECTS, name) for name in names)


def main(large: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for name, *commands in rows(large, Path(scratch)):
            usages = [python(*words) for words in commands if words]
            print(f"{name}: " + " | ".join(f"{x.wall:.1f} s, {x.cpu:.1f} CPU-s" for x in usages), flush=True)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])) if len(sys.argv) == 2 else __doc__)
