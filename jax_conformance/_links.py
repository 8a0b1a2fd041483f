"""Stops, with one line, a clone in which git wrote the three links as plain files."""

import sys
from pathlib import Path

if (Path(__file__).parent / "harness").is_file():
    print(
        "error: this clone was made without symlinks; clone it again with git clone -c core.symlinks=true",
        file=sys.stderr,
    )
    raise SystemExit(2)
