"""Arranging devices for a `Mesh`."""

from collections.abc import Sequence

from lamina.core.array import Buffer
from lamina.core.devices import Device
from lamina.transforms.parallel.meshes import make_mesh

__all__ = ["create_device_mesh"]


def create_device_mesh(
    mesh_shape: Sequence[int], devices: Sequence[Device] | None = None
) -> Buffer:
    """The first devices in their own order, since no two are nearer than any other two."""
    grid: Buffer = make_mesh(mesh_shape, range(len(mesh_shape)), devices=devices).devices
    return grid
