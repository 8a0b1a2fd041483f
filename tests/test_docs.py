"""The tutorial's commands print what it shows, and every link in the docs leads somewhere."""

import os
import re
import subprocess
import sys

import pytest
from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")), *(ROOT / "examples").glob("*/README.md")]


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)


def test_the_tutorial_runs_as_shown(tmp_path):
    text = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
    (backend,) = blocks(text, "python")
    (tmp_path / "pocket.py").write_text(backend)
    steps = re.split(r"^\$ ", "".join(blocks(text, "console")), flags=re.MULTILINE)[1:]
    assert len(steps) > 5
    code = None
    for step in steps:
        command, *shown = step.splitlines()
        command = command.replace("$?", str(code))
        command = command.replace("jax-conformance", f"{sys.executable} -m jax_conformance")
        environment = os.environ | {"PYTHONPATH": str(ROOT)}
        done = subprocess.run(
            command, shell=True, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        code, printed = done.returncode, done.stdout.splitlines()
        assert code != 2, done.stderr
        assert [line for line in shown if line != "..." and line not in printed] == [], done.stdout
    assert (tmp_path / "fault/repro.py").exists()


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    broken = []
    for link in re.findall(r"\]\(([^):]+)\)", page.read_text(encoding="utf-8")):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []
