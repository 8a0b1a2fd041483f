"""Writes reports to files, and replaces only reports."""

from pathlib import Path

from jax_conformance.harness.model.files import replacing
from jax_conformance.harness.model.ownership import is_free, is_unedited, refuse_to_replace, sealed
from jax_conformance.harness.model.results import FILE_NAME, Run
from jax_conformance.harness.reports.junit import junit_xml
from jax_conformance.harness.reports.render import render

_MARKDOWN = r"# JAX conformance report\n"
_HTML = r"<!doctype html>\n(<.*\n){4}<title>JAX conformance report</title>"
_FAULT_SUMMARY = r"# Known faults, by device\n"
_JUNIT = r'<\?xml .*\n<testsuites name="[^"]*, JAX '
_RESULTS = r'\{"format": \d+, "device": '
_REPORTS = {"report.md": _MARKDOWN, "report.html": _HTML, "junit.xml": _JUNIT}


def check_run_folder(folder: Path) -> None:
    """A report with no results beside it is not a run's."""
    has_run = is_unedited(folder / FILE_NAME, _RESULTS)
    if not has_run and not is_free(folder / FILE_NAME):
        raise refuse_to_replace(folder / FILE_NAME)
    for name, opening in _REPORTS.items():
        if not is_free(folder / name) and not (has_run and is_unedited(folder / name, opening)):
            raise refuse_to_replace(folder / name)


def remove_reports(folder: Path) -> None:
    """If this run is killed, the last one's reports must not speak for it."""
    for name in _REPORTS:
        (folder / name).unlink(missing_ok=True)


def write_reports(run: Run, folder: Path) -> None:
    texts = {f"report.{each}": render([run], None, each) for each in ("md", "html")}
    for name, text in (texts | {"junit.xml": sealed(junit_xml(run).decode())}).items():
        with replacing(folder / name) as draft:
            draft.write_text(text, encoding="utf-8")


def write_report(text: str, path: Path) -> None:
    if not is_free(path) and not is_unedited(path, f"{_MARKDOWN}|{_HTML}|{_FAULT_SUMMARY}"):
        raise refuse_to_replace(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
