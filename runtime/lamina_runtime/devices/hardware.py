"""Real GPUs, through a vendor's driver."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Sequence
from ctypes import c_int, c_size_t, c_void_p

from lamina_runtime.devices.cublas import load_cublas, start_cublas
from lamina_runtime.devices.drivers import (
    NON_BLOCKING_STREAM,
    UNTIMED_EVENT,
    Cuda,
    Driver,
    Hip,
    first_library,
)
from lamina_runtime.devices.gpu import Blas, Connection, DeviceError, Gpu, Module


def find_gpus() -> list[Gpu]:
    """The GPUs of the first vendor that has any. With none, the error says why."""
    reasons = []
    for vendor in (Cuda, Hip):
        if (library := first_library(vendor.libraries)) is None:
            reasons.append(f"{vendor.libraries[0]} is not installed")
            continue
        try:
            driver = vendor(library)
            driver.call("initialise", 0)
            if count := driver.ask("count", c_int):
                return [HardwareGpu(driver, ordinal) for ordinal in range(count)]
            reasons.append(f"{vendor.libraries[0]} sees no device")
        except DeviceError as error:
            reasons.append(str(error))
    raise DeviceError(", and ".join(reasons))


class HardwareGpu(Gpu):
    def __init__(self, driver: Driver, ordinal: int) -> None:
        super().__init__()
        self.driver, self.platform, self.ordinal = driver, driver.platform, ordinal
        self.handle = driver.ask("device", c_int, ordinal)
        self.kind = driver.ask("name", ctypes.c_char * 256, 256, self.handle).decode()
        self.architecture = driver.architecture(self.handle)
        self.multiprocessors = driver.multiprocessors(self.handle)
        self.total_bytes = driver.ask("capacity", c_size_t, self.handle)
        self.dlpack_device = driver.dlpack_type, ordinal

    def connect(self) -> Connection:
        activate = self.driver.activator(self.handle)
        self.check(activate())
        streams = (self.driver.ask("new_stream", c_void_p, NON_BLOCKING_STREAM) for _ in range(2))
        return Connection(activate, self.driver.functions, *streams)

    def describe(self, code: int) -> str:
        return self.driver.describe(code)

    def reserve(self, nbytes: int) -> int:
        self.activate()
        try:
            return int(self.driver.ask("allocate", c_void_p, nbytes))
        except MemoryError:
            return 0

    def release(self, address: int) -> None:
        self.activate()
        self.driver.call("free", address)

    def pin(self, nbytes: int) -> int:
        self.activate()
        return int(self.driver.ask("pin", c_void_p, nbytes, 0))

    def load(self, image: bytes, kernels: Sequence[str]) -> Module:
        self.activate()
        handle = self.driver.ask("load", c_void_p, image)  # PTX needs the null that ends `bytes`.
        module = Module(
            [self.driver.ask("kernel", c_void_p, handle, name.encode()) for name in kernels]
        )
        weakref.finalize(module, self._unload, handle).atexit = False
        return module

    def _unload(self, handle: int) -> None:
        self.wait()  # Its kernels may still be queued.
        self.driver.call("unload", handle)

    def has_blas(self) -> bool:
        return isinstance(self.driver, Cuda) and load_cublas() is not None

    def start_blas(self) -> Blas:
        self.activate()
        return start_cublas(self.connection.stream)

    def precede(self, stream: int) -> None:
        self.activate()
        event = self.driver.ask("new_event", c_void_p, UNTIMED_EVENT)
        self.driver.call("record", event, self.connection.stream)
        self.driver.call("follow", stream, event, 0)
        self.driver.call("drop_event", event)

    def wait_for_others(self) -> None:
        self.activate()
        self.driver.call("wait_for_all")
