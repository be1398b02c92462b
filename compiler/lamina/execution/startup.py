"""Import the back end quickly: that is most of the time of a process's first compile."""

from __future__ import annotations

import ctypes
import functools
import importlib
import os
import threading

from lamina.core.lazy import folder_of, importing

_WITHOUT_MLIR = (
    "passes.emit", "passes.fuse", "passes.simplify", "passes.plan_buffers",
    "execution.native.loader",
)  # fmt: skip


def mlir_libraries() -> list[os.DirEntry[str]]:
    """The bindings' native files, found without importing them."""
    with os.scandir(os.path.join(folder_of("mlir"), "_mlir_libs")) as found:
        return sorted((file for file in found if file.is_file()), key=lambda file: file.name)


@functools.cache
def import_back_end() -> None:
    """Another core maps MLIR's libraries while this one imports the passes.

    `import` would hold the GIL meanwhile, and a call through ctypes does not.
    """
    importlib.import_module("fractions")  # It has native code, which would wait for the mapping.
    paths = [file.path for file in mlir_libraries() if file.name.startswith("_mlir.")]
    dlopen = ctypes.CDLL(None).dlopen
    mapping = threading.Thread(target=lambda: [dlopen(os.fsencode(p), os.RTLD_NOW) for p in paths])
    mapping.start()
    try:
        with importing():
            for name in _WITHOUT_MLIR:
                importlib.import_module(f"lamina.{name}")
            importlib.import_module("lamina_dialects.irdl").declare_dialect()
            importlib.import_module("lamina.execution.backend")
    finally:
        mapping.join()
