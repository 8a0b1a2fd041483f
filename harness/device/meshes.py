"""The meshes on which sharded programs run."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from jax_conformance.harness.device.backend import Backend

MESH_AXES = ("x", "y")
# Out of order, so that a shard's place in the mesh is not its device's number.
_DEVICE_ORDER = (5, 2, 7, 1, 4, 0, 3, 6)


def mesh_of(devices: Sequence[Any], shape: Sequence[int]) -> Mesh:
    """Of the first of the devices."""
    grid = np.reshape(devices[: math.prod(shape)], shape)
    return Mesh(grid, MESH_AXES[: grid.ndim], axis_types=(jax.sharding.AxisType.Auto,) * grid.ndim)


def usual_mesh(backend: Backend) -> Mesh:
    devices, order = backend.devices, _DEVICE_ORDER if backend.shuffles_mesh else sorted(_DEVICE_ORDER)
    shape = (2, 4) if len(devices) >= 8 else (2, 2) if len(devices) >= 4 else (1, 2)
    chosen = [devices[i] for i in order if i < shape[0] * shape[1]]
    return mesh_of(chosen, shape)
