"""Renders reports from templates. Whatever a user or a backend wrote is escaped, and stays text."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from jax_conformance.harness.model.errors import printable
from jax_conformance.harness.model.ownership import sealed
from jax_conformance.harness.model.results import FAILING, Result, Run
from jax_conformance.harness.reports import model, summary
from jax_conformance.harness.reports.baseline import since
from jax_conformance.harness.tables.parsing import ACCURACY_KEYS

_MARKDOWN_SIGNS = re.compile(r"[\\`*\[\]<>|&~#$@]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])")
# The packages whose versions stand on the first screen, for any device and for some. All are at the end.
_MAIN_PACKAGES = "jax|jaxlib|jax-(?!conformance).*|.*pjrt.*|libtpu.*|nvidia-driver"
_OWN_PACKAGES = {"iree": "|iree-base-compiler", "tf": "|tensorflow(-cpu)?"}


class _Verbatim(str):
    """Markdown that is already safe."""


def _markdown_text(value: object) -> str:
    if isinstance(value, _Verbatim):
        return value
    return _MARKDOWN_SIGNS.sub(r"\\\g<0>", " ".join(printable(str(value)).split()))


def _code_block(text: str) -> _Verbatim:
    """Indented, since no content can end an indented block as it could a fenced one."""
    return _Verbatim("\n".join(f"    {line}" for line in printable(text).split("\n")))


def _scope_text(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{key} {_scope_text(item)}".removeprefix("params ") for key, item in value.items())
    return " / ".join(map(_scope_text, value)) if isinstance(value, list) else str(value)


def _expectation(entry: Mapping[str, Any]) -> str:
    notes = {
        "no bound": model.has_no_bound(entry),
        "intermittent": entry.get("intermittent"),
        "in some of the cases": entry.get("example"),
    }
    return ", ".join([entry["expect"], *(note for note, holds in notes.items() if holds)])


def _extent(entry: Mapping[str, Any]) -> str:
    """What an entry matches, and how wrong that may be."""
    bounds = entry.get("bound") or ([entry["assert"]] if "assert" in entry else [])
    bounds = bounds or [{key: entry[key]} for key in ACCURACY_KEYS if key in entry]
    parts = ("; or ".join(map(_scope_text, each)) for each in (entry["match"], bounds))
    return ". Bound: ".join(filter(None, parts))


def render_template(name: str, /, **values: Any) -> str:
    """The template's name, such as report.md.j2, says how text is escaped."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=".html" in name,
        finalize=_markdown_text if ".md" in name else None,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters.update(
        verbatim=_Verbatim, code_block=_code_block, scope=_scope_text, cases=summary.cases_text, literal=repr
    )
    environment.filters.update(expectation=_expectation, extent=_extent, nature_counts=model.nature_counts)
    environment.globals["NOT_CLASSIFIED"] = model.NOT_CLASSIFIED
    # A backend's message can hold a lone surrogate, which no file can.
    return environment.get_template(name).render(values).encode(errors="replace").decode()


def render(
    runs: Sequence[Run],
    table: model.TableView | None,
    output_format: str,
    *,
    baselines: Sequence[Run] = (),
    left_out: Sequence[str] = (),
) -> str:
    if output_format == "html":
        details: dict[str, Any] = {"data": _page_data(runs)}
    else:
        details = {"matrices": model.result_matrices(runs), "limitations": model.applied_limitations(runs)}
    views = [
        _run_view(run) | {"title": title, "since": baselines and since(baselines, run)}
        for run, title in zip(runs, model.titles(runs), strict=True)
    ]
    details["gaps"] = [*left_out, *(gap for run in runs for gap in run.gaps)]
    return sealed(render_template(f"report.{output_format}.j2", runs=views, table=table, **details))


def _run_view(run: Run) -> dict[str, Any]:
    shown = re.compile(_MAIN_PACKAGES + _OWN_PACKAGES.get(run.header.name, ""))
    return {
        "verdict": summary.verdict(run),
        "caveat": summary.caveat(run),
        "date": run.header.date[:10] or "not recorded",
        "versions": {name: each for name, each in run.header.versions.items() if shown.fullmatch(name)},
        "header": run.header,
        "cases": len(run.results),
        "inputs": sum(result.inputs for result in run.results.values()),
        "counts": summary.counts_line(Counter(map(summary.counted_as, run.results.values()))),
        "causes": summary.by_blame(run),
        "missing": summary.missing_features(run),
        "limitations": model.applied_limitations([run]),
        "notes": summary.notes(run, with_skips=True),
    }


def _detail(result: Result) -> str:
    if result.status in FAILING:
        return result.describe()
    blocked = result.cause if result.blocked_by else ""
    return blocked or next((failure["message"] for failure in result.failures), result.cause)


class _Row(NamedTuple):
    """One result. It is a JSON array, to keep the page small, and report.js unpacks it in this order."""

    case_index: int
    status: str
    checks: dict[str, list[float | None]]
    limitations: list[str]
    message: str
    profile: list[list[float | None]]


def _page_data(runs: Sequence[Run]) -> dict[str, Any]:
    """What the page's script needs. Each case is described once, however many runs have it."""
    cases = {result.id: result for run in runs for result in run.results.values()}
    position = {case_id: index for index, case_id in enumerate(cases)}

    def rows(run: Run) -> list[_Row]:
        return [
            _Row(
                case_index=position[r.id],
                status=model.outcome(r, run),
                checks=r.checks,
                limitations=[*r.limitations, *r.documented],
                message=_detail(r),
                profile=r.profile,
            )
            for r in run.results.values()
        ]

    return {
        "dtypes": model.dtype_order(result.dtype for result in cases.values()),
        "cases": [[r.id, r.suite, r.primitive, r.dtype, r.variant, r.params] for r in cases.values()],
        "runs": [
            {
                "title": title,
                "rerun": run.header.settings().rerun_command("CASE_ID"),
                "reasons": {name: entry.get("reason") for name, entry in run.header.limitations.items()},
                "rows": rows(run),
            }
            for run, title in zip(runs, model.titles(runs), strict=True)
        ],
    }
