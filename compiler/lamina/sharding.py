"""Meshes of devices, and how arrays are laid out on them."""

from lamina.transforms.parallel.meshes import Mesh, NamedSharding, PartitionSpec, on_one_device

Sharding = NamedSharding  # There is no other kind.
SingleDeviceSharding = on_one_device

__all__ = ["Mesh", "NamedSharding", "PartitionSpec", "Sharding", "SingleDeviceSharding"]
