"""What changed on each device since a baseline, for a report."""

from collections.abc import Sequence
from dataclasses import dataclass

from jax_conformance.harness.model.results import Run
from jax_conformance.harness.reports.diff import changes_by_section, diff_text
from jax_conformance.harness.reports.summary import cases_text


@dataclass(frozen=True)
class Since:
    headline: str
    # As `diff` prints it. Empty if nothing changed.
    details: str = ""


def since(baselines: Sequence[Run], run: Run) -> Since:
    """Against the baseline of the same device, and of the same JAX if there are several."""

    def device(each: Run) -> tuple[str, bool]:
        return each.header.name, bool(each.header.flags.get("compile_only"))

    own = [each for each in baselines if device(each) == device(run)]
    own = [each for each in own if each.header.title == run.header.title] or own
    if len(own) != 1:
        return Since("several baselines fit this device" if own else "no baseline for this device")
    (old,) = own
    when = ", ".join(filter(None, [f"JAX {old.header.versions.get('jax')}", old.header.date[:10]]))
    if not (common := len(old.results.keys() & run.results.keys())):
        return Since(f"no case in common with the baseline ({when})")
    sections = changes_by_section(old, run)
    counts = [
        f"{title.lower()}: {cases_text(len({each.result.id for each in changes}))}"
        for title, changes in sections.items()
        if changes
    ]
    words = "; ".join(counts) or f"no change in {cases_text(common)}"
    return Since(
        f"{words} (against {when})", diff_text(old, run, sections, every_case=False) if counts else ""
    )
