"""Keep what is dear to make in the cache folder, for the next process."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Callable
from pathlib import Path

import platformdirs


def cache_directory() -> Path:
    return Path(os.environ.get("LAMINA_CACHE_DIR") or platformdirs.user_cache_dir("lamina"))


def cached_on_disk(kind: str, key: bytes, make: Callable[[], bytes]) -> bytes:
    """What `make` gives. A damaged file is made again, and a read-only folder only costs time."""
    path = cache_directory() / f"{kind}-{_digest(key).hex()}"
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        content = stored[:-_DIGEST_BYTES]
        if stored[-_DIGEST_BYTES:] == _digest(content):
            return content
    content = make()
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}")
        draft.write_bytes(content + _digest(content))
        draft.replace(path)
    return content


_DIGEST_BYTES = 16


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:_DIGEST_BYTES]
