"""The real TPU and CUDA compilers, aimed at hardware that is only described. Nothing can run."""

import importlib.util
import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import jax
import numpy as np
from jax.experimental.topologies import get_topology_desc
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec, make_single_device_sharding

from jax_conformance.harness.device.backend import Backend
from jax_conformance.harness.model.errors import UsageError
from jax_conformance.harness.model.settings import TPUS, usable_cores

# XLA's GpuTargetConfigProto for an H100 SXM, in text form.
H100 = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info { major: 9 minor: 12 }
runtime_version { major: 13 minor: 0 }
gpu_device_info {
  cuda_compute_capability { major: 9 minor: 0 }
  core_count: 132
  fpus_per_core: 128
  clock_rate_ghz: 1.98
  threads_per_warp: 32
  threads_per_block_limit: 1024
  threads_per_core_limit: 2048
  block_dim_limit_x: 2147483647
  block_dim_limit_y: 65535
  block_dim_limit_z: 65535
  registers_per_block_limit: 65536
  registers_per_core_limit: 65536
  shared_memory_per_block: 49152
  shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472
  l2_cache_size: 52428800
  memory_bandwidth: 3352320000000
  device_memory_size: 85049802752
}
"""
MAX_TARGET_CONFIG_BYTES = 100_000
# The TPU compiler grows to 5 GB.
MAX_WORKERS = 4
# A described device cannot be asked for its memory. This is a v5e's.
MEMORY = 16 * 10**9


class _Offline(Backend):
    needed_options: ClassVar[dict[str, Any]] = {}

    def __init__(self, name: str, platform: str, topology_name: str, **description: Any) -> None:
        # What JAX computes while it traces goes to the CPU, and no other device is opened.
        super().__init__("cpu")
        described: Any = get_topology_desc(topology_name, platform, **description)
        self.devices = described.devices
        self.name, self.lowering, self.kind = name, platform, self.devices[0].device_kind
        self.features, self.workers = {name, "eager"}, min(usable_cores(), MAX_WORKERS)
        self.memory = MEMORY

    def scope(self, mesh: Mesh | None) -> AbstractContextManager[Any]:
        # Pallas reads the kind of device from the mesh, so there must be one, if only with no axis.
        device = Mesh(self.devices[:1], "device").abstract_mesh.abstract_device
        return jax.sharding.use_abstract_mesh(
            mesh.abstract_mesh if mesh else AbstractMesh((), (), abstract_device=device)
        )

    def put(self, array: np.ndarray, place: Any) -> Any:
        if not isinstance(place, jax.sharding.Sharding):
            place = NamedSharding(Mesh([place], "device"), PartitionSpec())
        return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=place)

    def compile(self, fn: Callable[..., Any], args: Sequence[Any]) -> Callable[..., Any]:
        # The arguments' placement selects the compiler, so there must be one, and none may be dropped.
        options = dict(getattr(fn, "jit_options", {}))
        flags = self.needed_options | options.pop("compiler_options", {})
        mesh = jax.sharding.get_abstract_mesh()
        place = self.devices[0]
        if not args and mesh.axis_names:
            devices = np.reshape(self.devices[: mesh.size], mesh.axis_sizes)
            place = NamedSharding(Mesh(devices, mesh.axis_names, mesh.axis_types), PartitionSpec())
        called, args = (fn, args) if args else (lambda _: fn(), [self.put(np.zeros((), np.float32), place)])
        return jax.jit(called, keep_unused=True, **options).lower(*args).compile(flags)


class TpuCompiler(_Offline):
    def __init__(self, topology_name: str, **description: Any) -> None:
        os.environ |= {
            # Otherwise libtpu asks the cloud's metadata server which TPU this is.
            "TPU_SKIP_MDS_QUERY": "1",
            "TPU_ACCELERATOR_TYPE": "v5litepod-4",
            "TPU_WORKER_HOSTNAMES": "localhost",
            # Otherwise a second worker fails on libtpu's lock file.
            "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",
        }
        super().__init__("tpu", "tpu", topology_name, **description)


class AsOnDevice(Backend):
    """Places nothing, yet lowers just as `Backend` does, so that JAX's cache has one key for both."""

    def scope(self, mesh: Mesh | None) -> AbstractContextManager[Any]:
        return jax.sharding.use_abstract_mesh(mesh.abstract_mesh) if mesh else nullcontext()

    def put(self, array: np.ndarray, place: Any) -> Any:
        sharding = place if isinstance(place, jax.sharding.Sharding) else make_single_device_sharding(place)
        return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=sharding)

    def compile(self, fn: Callable[..., Any], args: Sequence[Any]) -> Callable[..., Any]:
        return jax.jit(fn, **getattr(fn, "jit_options", {})).lower(*args).compile()


class _HostsTpuCompiler(AsOnDevice, TpuCompiler):
    """For the chips of this very host. Whether its cache keys are those of a real chip is not known."""


def tpu_compiler_for(kind: str, devices: Sequence[Any]) -> Callable[[], Backend] | None:
    """None without libtpu, or for devices that it could not describe."""
    family = next((tpu.topology for tpu in TPUS.values() if tpu.kind == kind), "")
    if not family or not hasattr(devices[0], "coords") or not importlib.util.find_spec("libtpu"):
        return None
    chips = tuple(len(set(axis)) for axis in zip(*(device.coords for device in devices), strict=True))
    name, _, usual = family.partition(":")
    shape = "x".join(map(str, chips[: usual.count("x") + 1]))
    # On these the two cores of a chip are one device.
    config = "megacore" if name in ("v4", "v5p") else "default"
    return partial(_HostsTpuCompiler, f"{name}:{shape}", chips_per_host_bounds=chips, chip_config_name=config)


class CudaCompiler(_Offline):
    # Autotuning runs kernels.
    needed_options: ClassVar[dict[str, Any]] = {"xla_gpu_autotune_level": 0}

    def __init__(self, target_config: str | None) -> None:
        text = _read(Path(target_config)) if target_config else H100
        super().__init__("gpu", "cuda", "gpu", target_config=text, topology="1x1x8")
        self.features.add("cudnn")


def _read(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_TARGET_CONFIG_BYTES:
            raise UsageError(f"{path}: a target config may have at most {MAX_TARGET_CONFIG_BYTES:,} bytes")
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise UsageError(f"cannot read {path}: {getattr(error, 'strerror', 'not UTF-8 text')}") from error
    if "gpu_device_info" not in text:
        raise UsageError(f"{path} has no gpu_device_info; give a GpuTargetConfigProto in text form")
    return text
