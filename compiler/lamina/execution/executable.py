"""Machine code bound to its constants, callable on NumPy arrays."""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from lamina.execution.failures import Site, raise_failure
from lamina.execution.native.plans import Kind, Leaf, Output, Pattern, Program, Signature, Table
from lamina_dialects.table import RegionType
from lamina_dialects.types import TensorType
from lamina_runtime.convention import Context

if TYPE_CHECKING:
    from lamina.execution.backend import MachineCode

NumPyArray: TypeAlias = np.ndarray[Any, Any]

LONG_WORK = 500_000  # Scalar operations: some tens of microseconds.
LARGEST_BYTES = 2**52  # Beyond any machine, and far from overflow when multiplied by threads.


class Executable:
    """A compiled program. Calls are safe from many threads, and never write their inputs."""

    def __init__(
        self,
        code: MachineCode,
        type: RegionType,
        constants: Sequence[NumPyArray],
        sites: Sequence[Site],
    ) -> None:
        largest = max(code.workspace_bytes, code.thread_bytes, 0, *(t.nbytes for t in type.results))
        if largest > LARGEST_BYTES:
            raise MemoryError(f"this program needs an array of {largest:,} bytes")
        arrays = [dense(constant) for constant in constants]
        addresses = (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))
        self.type = type
        self.program = Program(
            entry=code.entry,
            context=bytes(Context(constants=ctypes.addressof(addresses))),
            workspace_bytes=code.workspace_bytes,
            thread_bytes=code.thread_bytes,
            threaded=code.threaded,
            long=code.work >= LONG_WORK,
            fail=functools.partial(raise_failure, sites),
            resources=(code, arrays, addresses),
        )

    def __call__(self, *arrays: NumPyArray) -> list[NumPyArray]:
        results: list[NumPyArray] = self._native(*map(dense, arrays))
        return results

    @functools.cached_property
    def _native(self) -> Callable[..., Any]:
        inputs = [ndarray_leaf(type) for type in self.type.arguments]
        outputs = [Output(ndarray_leaf(type), False, []) for type in self.type.results]
        refuse = functools.partial(_refuse, self.type.arguments)
        return flat_callable(self.program, inputs, outputs, refuse)


def flat_callable(
    program: Program,
    inputs: Sequence[Leaf],
    outputs: Sequence[Output],
    fallback: Callable[..., object],
) -> Callable[..., Any]:
    """A native function from the program's inputs to the list of its outputs."""
    from lamina.execution.native.loader import native_callable

    arguments = tuple(map(leaf_pattern, inputs))
    result = Pattern(Kind.LIST, list, None, tuple(leaf_pattern(out.leaf) for out in outputs))
    signature = Signature(arguments, (), len(inputs), tuple(outputs), result, program)
    return native_callable(Table([signature], (), fallback))


def leaf_pattern(leaf: Leaf) -> Pattern:
    return Pattern(Kind.LEAF, None, leaf)


def ndarray_leaf(type: TensorType) -> Leaf:
    shape = struct.pack(f"{type.rank}q", *type.shape)
    return Leaf(type.dtype, type.rank, shape, type.nbytes, np.ndarray)


def dense(array: NumPyArray) -> NumPyArray:
    """The array as the calling convention wants it, copied only if it must be."""
    array = np.asarray(array, order="C")
    return array if array.flags.aligned else array.copy()


def _refuse(expected: Sequence[TensorType], *arrays: NumPyArray) -> None:
    given = [TensorType(array.shape, array.dtype) for array in arrays]
    raise TypeError(
        f"this program was compiled for ({', '.join(map(str, expected))}), "
        f"but was given ({', '.join(map(str, given))})"
    )
