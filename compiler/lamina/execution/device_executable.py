"""A program that is compiled for a GPU, and bound to its constants there."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from lamina.execution.cache import code_for
from lamina.execution.executable import NumPyArray, host_context
from lamina.execution.failures import raise_failure
from lamina.execution.gpus import GpuDevice
from lamina_dialects.ir import Function
from lamina_runtime.devices.memory import DeviceBuffer
from lamina_runtime.devices.program import DeviceProgram, Needs


class DeviceExecutable:
    """`program` takes and gives buffers on the device. Calling this object copies both ways."""

    def __init__(
        self,
        function: Function,
        constants: Sequence[NumPyArray | DeviceBuffer],
        reason: str,
        device: GpuDevice,
    ) -> None:
        from lamina.execution.native.loader import device_entrance

        code, sites = code_for(function, reason, device.target)
        assert code.kernels is not None
        self.gpu, self.type, self.code = device.gpu, function.body.type, code
        outputs = [result.nbytes for result in self.type.results]
        inputs, kernels = len(self.type.arguments), code.kernels
        self.program = DeviceProgram(
            self.gpu,
            code.entry,
            kernels.loaded(self.gpu),
            host_context(code),
            [x if isinstance(x, DeviceBuffer) else self.gpu.upload(x) for x in constants],
            Needs(inputs, outputs, code.workspace_bytes, kernels.host_bytes, kernels.uses_blas),
            device_entrance(),
            functools.partial(raise_failure, sites),
        )

    def __call__(self, *arrays: NumPyArray) -> list[NumPyArray]:
        results = self.program(list(map(self.gpu.upload, arrays)))
        return [
            self.gpu.download(buffer, *type)
            for buffer, type in zip(results, self.type.results, strict=True)
        ]
