"""What a run was asked to do, and how that reaches its worker processes."""

import json
import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple

ENVIRONMENT_KEY = "JAX_CONFORMANCE_SETTINGS"
# In the scratch folder: the ids that the workers are to run.
PENDING_FILE = "pending.txt"
DEFAULT_OUT = "conformance-results"
FINDINGS_FILE = "findings.jsonl"
FINDINGS_FORMAT = 1
TPU_MODEL = "tpu-model"


class Tpu(NamedTuple):
    # What JAX calls the device.
    kind: str
    # libtpu's name for a slice of eight devices, as the sharded cases' mesh has.
    topology: str


TPUS = {
    "v4": Tpu("TPU v4", "v4:2x2x1"),
    "v5e": Tpu("TPU v5 lite", "v5e:2x4"),
    "v5p": Tpu("TPU v5", "v5p:2x2x2"),
    "v6e": Tpu("TPU v6 lite", "v6e:2x4"),
    "7x": Tpu("TPU7x", "tpu7x:2x2x1"),
}
DEFAULT_TOPOLOGY = "v5e"
DEFAULT_TIMEOUT = 120.0
CHECK_MINUTES = 15.0
RECORD_MODES = ("failures", "all", "none")
# Variables that change what a device computes.
ARITHMETIC = ("XLA_FLAGS", "LIBTPU_INIT_ARGS", "NVIDIA_TF32_OVERRIDE")
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def launcher_of(program: str = "python -m jax_conformance") -> str:
    """The start of a shell command that runs it as this process runs."""
    variables = [f"{name}={shlex.quote(os.environ[name])}" for name in ARITHMETIC if os.environ.get(name)]
    return " ".join([*variables, program])


def table_name(platform: str) -> str:
    return "gpu" if platform in ("cuda", "rocm", "oneapi") else platform.lower()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def host_memory() -> int:
    """In bytes. A container may have less than its machine."""
    limits = [path.read_text().strip() for path in map(Path, _CONTAINER_LIMITS) if path.exists()]
    return min(
        [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *map(int, filter(str.isdigit, limits))]
    )


@dataclass(frozen=True)
class Selection:
    """Which cases to plan."""

    only: Sequence[str] = ()
    tier: str = "standard"
    suite: Sequence[str] = ()
    exhaustive: bool = False
    in_order: bool = False
    sample: int = 1


@dataclass(frozen=True)
class Target:
    """Which backend to open."""

    device: str = "cpu"
    compile_only: bool = False
    topology: str | None = None
    target_config: str | None = None
    timeout: float = DEFAULT_TIMEOUT
    compiler_option: Sequence[str] = ()


@dataclass(frozen=True)
class Settings:
    """Every flag of a run, as results record them. Only the runner and the commands take all of it."""

    device: str = "cpu"
    only: list[str] = field(default_factory=list)
    tier: str = "standard"
    suite: list[str] = field(default_factory=list)
    exhaustive: bool = False
    in_order: bool = False
    sample: int = 1
    shard: str = "1/1"
    limitations: list[str] = field(default_factory=list)
    seed: int = 0
    timeout: float = DEFAULT_TIMEOUT
    strict: bool = False
    compile_only: bool = False
    topology: str | None = None
    target_config: str | None = None
    compiler_option: list[str] = field(default_factory=list)
    compilation_cache: str | None = None
    # How this run was started, for the commands that rerun its cases.
    launcher: str = field(default_factory=launcher_of)
    record: str = RECORD_MODES[0]
    # The rest is for the workers alone. This is the folder that the controller shares with them.
    scratch: str | None = None
    # The run's folder, if they are to keep recordings in it.
    out_folder: str | None = None
    # The kind and the number of the host's chips, if each worker is to take one and not all.
    split: tuple[str, int] | None = None
    # For a table's resolved path, the draft to read in its place.
    drafts: dict[str, str] = field(default_factory=dict)
    # What was measured of a backend that does not state its own.
    product_bits: int | None = None

    def flags(self) -> dict[str, Any]:
        """As the header of results has them."""
        left_out = ("device", "seed", "shard", "scratch", "out_folder", "split", "drafts", "product_bits")
        return {name: value for name, value in asdict(self).items() if name not in left_out}

    @property
    def measured(self) -> str:
        """What the user is told of that, if anything."""
        bits = self.product_bits
        return f"as measured, default float32 products are held to {bits} of 24 bits here" if bits else ""

    @property
    def selection(self) -> Selection:
        return Selection(**{f.name: getattr(self, f.name) for f in fields(Selection)})

    @property
    def target(self) -> Target:
        return Target(**{f.name: getattr(self, f.name) for f in fields(Target)})

    def export(self) -> None:
        # Workers read their ids from the scratch folder, since a variable holds at most 128 KB.
        os.environ[ENVIRONMENT_KEY] = json.dumps(asdict(self) | ({"only": []} if self.scratch else {}))

    @classmethod
    def from_mapping(cls, values: Mapping[str, Any]) -> "Settings":
        """Takes the settings among `values`; those that are missing or None keep their defaults."""
        return cls(**{f.name: values[f.name] for f in fields(cls) if values.get(f.name) is not None})

    @classmethod
    def inherited(cls) -> "Settings":
        return cls(**json.loads(os.environ.get(ENVIRONMENT_KEY, "{}")))

    def rerun_command(self, *case_ids: str) -> str:
        """Several cases run in one process, in this order."""
        words = [f"--device={self.device}"]
        # Linux takes no single argument of over 128 KB.
        words += [f"--only={','.join(case_ids[i : i + 500])}" for i in range(0, len(case_ids), 500)]
        if len(case_ids) > 1:
            words.append("--in-order")
        if self.tier == "full":
            words.append(f"--tier={self.tier}")
        if self.seed != Settings.seed:
            words.append(f"--seed={self.seed}")
        if self.timeout != Settings.timeout:
            words.append(f"--timeout={self.timeout:g}")
        if self.exhaustive:
            words.append("--exhaustive")
        words += self.target_and_suite_options()
        words += [f"--limitations={path}" for path in self.limitations]
        # A folder of its own, or the rerun would replace the results that named it.
        return f"{self.launcher} {shlex.join(words)} --out={DEFAULT_OUT}/rerun"

    def target_and_suite_options(self) -> list[str]:
        """Those that any command needs, besides the device, to find a case and compile it alike."""
        words = []
        if self.compile_only:
            words.append("--compile-only")
        if self.topology:
            words.append(f"--topology={self.topology}")
        if self.target_config:
            words.append(f"--target-config={self.target_config}")
        words += [f"--compiler-option={each}" for each in self.compiler_option]
        return words + [f"--suite={source}" for source in self.suite]
