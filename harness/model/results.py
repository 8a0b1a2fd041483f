"""`results.jsonl`: a header line, then one line a case. docs/results.md describes the fields."""

import json
import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, TypeVar, get_origin

from jax_conformance.harness.model.compiler_options import options_in, spelled
from jax_conformance.harness.model.declarations import Case, label
from jax_conformance.harness.model.errors import UsageError
from jax_conformance.harness.model.files import replacing
from jax_conformance.harness.model.observations import failure_line
from jax_conformance.harness.model.settings import ARITHMETIC, Settings

FORMAT = 1
FILE_NAME = "results.jsonl"
STATUSES = ("pass", "limited", "skipped", "compiled", "fail", "stale", "crash", "timeout", "error", "not-run")
# The statuses that fail a run, since no limitation expects them.
FAILING = ("fail", "crash", "timeout", "error")
ALIKE, DIFFERS = "fails alike", "differs"
# Ends the cause of a case that the device is too small for.
OF_MEMORY = "GB of memory"
# A failure is worse than another of its kind if its error is this many times larger.
WORSE_FACTOR = 4.0
# A command that replays hundreds of cases would fill the screen.
LONGEST_COMMAND = 2000
_FAILURE_KEYS = {"kind", "stage", "inputs", "message", "limitation"}


@dataclass(frozen=True)
class Header:
    format: int
    device: str
    device_kind: str
    versions: dict[str, str]
    flags: dict[str, Any]
    seed: int
    shard: str
    # A digest of the selected ids of all shards, and how many of them this shard has.
    plan: str
    planned: int
    environment: dict[str, str] = field(default_factory=dict)
    # The entries in force, so that a report needs no table.
    limitations: dict[str, dict[str, Any]] = field(default_factory=dict)
    notice: str = ""
    # What judging needs to know of the backend.
    backend: dict[str, Any] = field(default_factory=dict)
    # Whether `rejudge` wrote it, from another folder that has the device's own run.
    rejudged: bool = False
    # When the run began, in UTC.
    date: str = ""

    @property
    def name(self) -> str:
        """The device, without the path of a backend's file."""
        source, _, name = self.device.rpartition(":")
        own = self.backend.get("name") if source else None
        return str(own) if own not in (None, "cpu", "gpu", "tpu") else name

    @property
    def title(self) -> str:
        kind = f" ({self.device_kind})" if self.device_kind != self.name else ""
        mode = ", compiled only" if self.flags.get("compile_only") else ""
        options = "".join(f", {each}" for each in spelled(self.flags.get("compiler_option", ())))
        return f"{self.name}{kind}, JAX {self.versions.get('jax')}{mode}{options}"

    @property
    def selection(self) -> str:
        asked = self.settings()
        parts = ["exhaustive" if asked.exhaustive else f"{asked.tier} tier", *(asked.only or asked.suite)]
        if asked.sample > 1:
            parts.append(f"sampled: the smoke tier and 1 in {asked.sample} of the rest")
        if self.shard != "1/1":
            parts.append(f"shard {self.shard}")
        return ", ".join([*parts, f"seed {self.seed}"])

    def settings(self) -> Settings:
        flags = {name: value for name, value in self.flags.items() if name in Settings().flags()}
        return Settings.from_mapping(flags | {"device": self.device, "seed": self.seed, "shard": self.shard})

    def differences(self, other: "Header") -> list[str]:
        """What keeps two sets of results from being parts of one run."""
        ours, theirs = self._identity(), other._identity()
        return [name for name in ours | theirs if ours.get(name) != theirs.get(name)]

    def _identity(self) -> dict[str, Any]:
        return {
            **{name: getattr(self, name) for name in ("device", "device_kind", "plan", "seed", "shard")},
            **{f"version of {name}": version for name, version in self.versions.items()},
            **{name: self.environment.get(name, "").split() for name in ARITHMETIC},
            **{name: self.flags.get(name) for name in ("compile_only", "tier")},
            "compiler option": options_in(self.flags.get("compiler_option", ())),
            "limitations": self.limitations,
        }


@dataclass(frozen=True)
class Result:
    id: str
    suite: str
    primitive: str
    dtype: str
    variant: str
    observed: str
    status: str
    limitations: list[str] = field(default_factory=list)
    inputs: int = 0
    aspect: str = ""
    x64: bool = False
    params: dict[str, str] = field(default_factory=dict)
    cause: str = ""
    failures: list[dict[str, Any]] = field(default_factory=list)
    # For each check, its worst error and the tolerance. The error is null where it is not finite.
    checks: dict[str, list[float | None]] = field(default_factory=dict)
    # For a unary function judged in ULP: the worst error in each band of its domain.
    profile: list[list[float | None]] = field(default_factory=list)
    digest: str = ""
    seconds: float = 0.0
    stderr: str = ""
    rerun: str = ""
    # What fresh processes showed of a failure, and the earlier cases that bring it back.
    recheck: str = ""
    after: list[str] = field(default_factory=list)
    # For a failure on another device: ALIKE or DIFFERS, if the host's CPU ran the case too.
    on_cpu: str = ""
    # Entries taken from documentation that match the case, and that excused nothing in this run.
    documented: list[str] = field(default_factory=list)
    # For each jaxpr primitive in the traced program, its dtypes.
    uses: dict[str, list[str]] = field(default_factory=dict)
    # The missing features that kept it from an answer, as the backend or a table says.
    blocked_by: list[str] = field(default_factory=list)
    # The checksum of its recording, if the run kept one.
    recording: str = ""

    @property
    def is_recorded(self) -> bool:
        """Whether a recording shows all that it found. A recheck leaves none."""
        return bool(self.recording) and not any(failure.get("in_recheck") for failure in self.failures)

    @property
    def new_failures(self) -> list[dict[str, Any]]:
        return [failure for failure in self.failures if not failure["limitation"]]

    @property
    def only_raised(self) -> bool:
        """Whether its new failures are all exceptions, which nobody takes for an answer."""
        return {failure["kind"] for failure in self.new_failures} == {"error"}

    @property
    def passed_alone(self) -> bool:
        """Whether its failure went away in a recheck."""
        return self.recheck not in ("", "confirmed")

    @property
    def is_shared(self) -> bool:
        """Whether its failures are JAX's or XLA's, and not the backend's."""
        return self.on_cpu == ALIKE

    @property
    def judged_nothing(self) -> bool:
        return self.status == "skipped" and not self.inputs

    @property
    def lacked_memory(self) -> bool:
        return self.status == "skipped" and self.cause.endswith(OF_MEMORY)

    @property
    def is_unsupported(self) -> bool:
        """Whether the backend itself declared that it lacks something that the case uses."""
        return self.status == "skipped" and bool(self.blocked_by) and not self.limitations

    def with_rerun(self, command: Callable[[str], str]) -> "Result":
        return replace(self, rerun=command(self.id)) if self.status in (*FAILING, "stale") else self

    def uncleared(self) -> "Result":
        """The first release let a case pass if it failed only in a used process, and kept just the cause."""
        if self.recheck != "cleared":
            return self
        cause = f"failed, and then passed in a fresh process: {self.cause}"
        return replace(self, observed="wrong", status="fail", cause=cause, recheck="unexplained")

    def describe(self, max_failures: int = 8) -> str:
        problems = [
            failure_line(each["inputs"], each.get("check", ""), each["stage"], each["message"])
            for each in self.new_failures
        ] or [self.cause]
        lines = [f"{self.status}: {self.id}", *(f"  {line}" for line in problems[:max_failures])]
        if len(problems) > max_failures:
            lines.append(f"  and {len(problems) - max_failures} more, in {FILE_NAME}")
        if self.stderr:
            lines += ["  stderr ends:", *(f"    {line}" for line in self.stderr.splitlines())]
        if self.rerun:
            fits = len(self.rerun) <= LONGEST_COMMAND or not self.after
            lines.append(
                f"  rerun: {self.rerun if fits else f'the field `rerun` in {FILE_NAME} has the command'}"
            )
        return "\n".join(lines)


def finite_or_none(value: float) -> float | None:
    """JSON has no infinity and no NaN."""
    return float(f"{value:.4g}") if math.isfinite(value) and abs(value) < 1e308 else None


def error_size(failure: Mapping[str, Any]) -> float:
    """Of a recorded failure; infinite where it has none."""
    return math.inf if failure.get("error") is None else float(failure["error"])


def to_line(record: Header | Result) -> str:
    return json.dumps(asdict(record), allow_nan=False) + "\n"


Record = TypeVar("Record", Header, Result)


def from_fields(record_type: type[Record], values: dict[str, Any]) -> Record:
    """Fields that a later release adds are passed over."""
    known: dict[str, Any] = {f.name: get_origin(f.type) or f.type for f in fields(record_type)}
    for name, wanted in known.items():
        if name in values and not isinstance(values[name], int | float if wanted is float else wanted):
            raise TypeError(f"{name!r} is not of type {wanted.__name__}")
    return record_type(**{name: value for name, value in values.items() if name in known})


@dataclass
class Run:
    header: Header
    results: dict[str, Result]
    # Of merged shards: a line for each one that is missing or unfinished.
    gaps: list[str] = field(default_factory=list)

    def is_victim(self, result: Result) -> bool:
        """Whether the case only raised, and only after one case that raises alone."""
        causes = [self.results[key] for key in result.after if key in self.results]
        return result.only_raised and len(causes) == 1 and causes[0].only_raised and not causes[0].after

    def save(self, folder: Path) -> None:
        records: Iterable[Header | Result] = [self.header, *(self.results[i] for i in sorted(self.results))]
        with replacing(folder / FILE_NAME) as draft:
            draft.write_text("".join(map(to_line, records)), encoding="utf-8")

    def append(self, folder: Path, result: Result) -> None:
        self.results[result.id] = result
        with (folder / FILE_NAME).open("a", encoding="utf-8") as file:
            file.write(to_line(result))


def load_run(folder: Path, *, allow_torn_end: bool = False) -> Run:
    path = folder if folder.is_file() else folder / FILE_NAME
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except (OSError, UnicodeDecodeError) as error:
        raise UsageError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from error
    run: Run | None = None
    for number, line in enumerate(lines, start=1):
        try:
            if line.strip():
                run = _with_line(run, json.loads(line))
        except (TypeError, ValueError) as error:
            # Only the last line can lack its newline: that is where a killed run stopped writing.
            if number < len(lines) or not allow_torn_end:
                hint = "; --resume finishes an interrupted run" if number == len(lines) else ""
                raise UsageError(f"{path}, line {number}: {_problem(error)}{hint}") from error
    if run is None:
        raise UsageError(f"{path}, line 1: the header is missing")
    return run


def _problem(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return "damaged: not valid JSON"
    return str(error).partition("__init__() ")[2] or str(error)


def _with_line(run: Run | None, values: Any) -> Run:
    if not isinstance(values, dict):
        raise ValueError("damaged: not a JSON object")
    if run is None:
        if values.get("format") != FORMAT:
            raise ValueError(
                f"format {values.get('format')!r} is unknown; this release reads format {FORMAT}"
            )
        header = from_fields(Header, values)
        if not re.fullmatch(r"[1-9]\d*/[1-9]\d*", header.shard):
            raise ValueError(f"shard {header.shard!r} is not I/N")
        return Run(header, {})
    result = from_fields(Result, values)
    if result.status not in STATUSES:
        raise ValueError(f"unknown status {result.status!r}")
    if not all(isinstance(each, dict) and each.keys() >= _FAILURE_KEYS for each in result.failures):
        raise ValueError("damaged: a failure lacks some of its fields")
    if result.id in run.results and run.results[result.id].status != "not-run":
        raise ValueError(f"a second result for {result.id}")
    run.results[result.id] = result
    return run


def bare_result(case: Case, observed: str, status: str, **details: Any) -> Result:
    params = {name: label(value) for name, value in case.params.items()}
    identity = (case.id, case.suite, case.primitive, case.dtype, case.variant)
    return Result(*identity, observed, status, aspect=case.aspect, x64=case.x64, params=params, **details)


def gist(message: str) -> str:
    """A message without the sizes, dtypes and addresses that make one cause look like many."""
    general = re.sub(r"0x[0-9a-f]+|\b\d+(\.\d+)*\b", "N", message)
    general = re.sub(r"\b(b?float|complex|u?int|b?f|[csu])\d+\b", "T", general)
    return re.sub(r"N(, ?N)+", "N", general)[:160]


def wholly_skipped(run: Run) -> bool:
    """A shard may be. Whether the whole selection is shows when the shards are merged."""
    return run.header.shard == "1/1" and all(result.judged_nothing for result in run.results.values())
