"""What a controller knows of a device, which it never opens, and the CPU in the place of an absent one."""

import hashlib
import importlib.metadata
import inspect
import pickle
import platform
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax

from jax_conformance.harness.device.backend import Backend
from jax_conformance.harness.device.worker import Worker
from jax_conformance.harness.model.loading import load_name
from jax_conformance.harness.model.results import Header
from jax_conformance.harness.model.settings import table_name

_ORACLES = ("numpy", "scipy", "ml-dtypes", "mpmath")
_PARTS_OF_JAX = ("jax", "libtpu", "pjrt", "iree", "tensorflow", "nvidia-")
BACKEND_SOURCE = "backend-source"
# The fields that results keep, so that they can be judged again without the device.
_STORED = ("name", "features", "lowering", "devices", "is_platform", "product_bits")


@dataclass(frozen=True)
class Description:
    name: str
    kind: str
    features: list[str]
    lowering: str | None
    devices: int
    # Whether plain `jax.jit` reaches it.
    is_platform: bool
    product_bits: int | None
    # Of Python, the oracles' libraries, the driver, and every package that is part of JAX or plugs into it.
    versions: dict[str, str]
    # What the reader of its results must be told.
    notice: str = ""
    workers: int = 1
    # TPU chips or GPUs, each of which can serve processes of its own.
    chips: int = 0
    offline_compiler: Callable[[], Backend] | None = None

    def stored(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in _STORED}

    @classmethod
    def of_run(cls, header: Header) -> "Description":
        """Earlier releases kept only the name that the user gave, and no recordings."""
        defaults: Mapping[str, Any] = dict(
            zip(_STORED, (table_name(header.device), [], None, 1, True, None), strict=True)
        )
        stored = {key: header.backend.get(key, default) for key, default in defaults.items()}
        return cls(**stored, kind=header.device_kind, versions=header.versions, notice=header.notice)


class StandIn(Backend):
    """The host's CPU under a recorded device's name. It traces and lowers; no verdict rests on it."""

    def __init__(self, device: Description) -> None:
        super().__init__("cpu")
        self.name, self.kind, self.features = device.name, device.kind, set(device.features)
        self.lowering, self.devices = device.lowering, self.devices[: device.devices]
        self.product_bits = device.product_bits


def describe(worker: Worker) -> Description:
    backend, runs = worker.backend, not worker.settings.compile_only
    # On some generations a chip is two devices, with the same coordinates.
    places = {tuple(getattr(each, "coords", [number])) for number, each in enumerate(backend.devices)}
    opener = backend.offline_compiler() if runs else None
    return Description(
        backend.name,
        backend.kind,
        sorted(backend.features),
        backend.lowering,
        len(backend.devices),
        is_platform=type(backend) is Backend,
        product_bits=backend.product_bits,
        versions=_versions() | _source(backend) | (_driver() if runs and backend.name == "gpu" else {}),
        notice=worker.notice if runs else "",
        workers=backend.workers,
        chips=len(places) if runs and backend.name in ("gpu", "tpu") else 0,
        offline_compiler=opener and partial(_open_compiler, worker.settings.device, pickle.dumps(opener)),
    )


def _open_compiler(device: str, opener: bytes) -> Backend:
    """The opener may be in a user's file, which only a process that needs it loads."""
    load_name(device, "backends")
    backend: Backend = pickle.loads(opener)()
    return backend


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version(), "jax": jax.__version__}
    for package in importlib.metadata.distributions():
        name = (package.name or "").lower().replace("_", "-")
        if name in _ORACLES or any(word in name for word in _PARTS_OF_JAX):
            versions.setdefault(name, package.version)
    return dict(sorted(versions.items()))


def _source(backend: Backend) -> dict[str, str]:
    """A user's file has no version, and a shard from before an edit must not be merged with later ones."""
    module = type(backend).__module__
    if module.partition(".")[0] == "jax_conformance":
        return {}
    with suppress(OSError, KeyError, TypeError):
        text = inspect.getsource(sys.modules[module])
        return {BACKEND_SOURCE: hashlib.sha256(text.encode()).hexdigest()[:12]}
    return {}


def _driver() -> dict[str, str]:
    if not shutil.which("nvidia-smi"):
        return {}
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    done = subprocess.run(query, capture_output=True, text=True)
    return {"nvidia-driver": "unknown" if done.returncode else done.stdout.partition("\n")[0].strip()}
