"""The earlier home of `shard_map`."""

from lamina.transforms.parallel.maps import shard_map

__all__ = ["shard_map"]
