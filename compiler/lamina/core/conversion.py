"""Turning what users pass into arrays."""

from __future__ import annotations

import math
import weakref
from typing import Any, cast

import numpy as np

from lamina.core import upcalls
from lamina.core.array import Array, Buffer, ConcreteArray
from lamina.core.dtypes import canonical_dtype, default_dtype
from lamina.core.errors import explain
from lamina.core.interpreter import stack
from lamina.core.types import ArrayType, ShapeDtypeStruct
from lamina_dialects.lengths import Symbolic
from lamina_dialects.ops.shapes import LARGEST_INLINE_CONSTANT
from lamina_dialects.types import DType
from lamina_runtime.capsules import host_view
from lamina_runtime.convention import ALIGNMENT

PYTHON_SCALARS = (bool, int, float, complex)
NUMBERS = (*PYTHON_SCALARS, Symbolic)  # What `scalar` makes in the dtype that it is used with.
_FLOAT16_MAX = 65504
_WORTH_ALIGNING = 1 << 16  # Bytes.
_ARRAY_OVERHEAD = 256  # About the bytes that any array takes, even an empty one.

# Copies of the NumPy arrays that traced code has read, by the address of the original.
_snapshots: weakref.WeakValueDictionary[int, Buffer] = weakref.WeakValueDictionary()


def to_array(value: object) -> Array:
    """An `Array` that no later change to `value` can reach. Python scalars are weakly typed."""
    if isinstance(value, Array):
        return value
    if type(value) in PYTHON_SCALARS:
        return scalar(value, default_dtype(type(value)))
    if type(value) is Symbolic:
        return scalar(value, default_dtype(int))
    if hasattr(type(value), "__jax_array__"):
        unwrap = value.__jax_array__  # type: ignore[attr-defined]
        if unwrap is not None:  # As it is for a tracer of real JAX's.
            return to_array(unwrap())
    source = _as_numpy(value)
    dtype = canonical_dtype(source.dtype)
    return ConcreteArray(_snapshot(source, dtype), ArrayType(source.shape, dtype))


def borrow(value: object) -> Array:
    """Like `to_array` but with no copy, for a use that ends before the user's code runs again."""
    if type(value) is np.ndarray and value.dtype == canonical_dtype(value.dtype):
        return ConcreteArray(value.view(), ArrayType(value.shape, value.dtype))
    return to_array(value)


def scalar(value: Any, dtype: DType, weak: bool = True) -> Array:
    """A Python number, or a length, as an array of the given dtype."""
    if type(value) is Symbolic:
        return cast(Array, upcalls.above.length_array(value, dtype, weak))
    if isinstance(value, (float, complex)) and not -_FLOAT16_MAX <= value.real <= _FLOAT16_MAX:
        # Silencing NumPy is slow, so it is done only for a number that might overflow.
        with np.errstate(over="ignore"):
            return ConcreteArray(np.array(value, dtype), ArrayType((), dtype, weak))
    try:
        return ConcreteArray(np.array(value, dtype), ArrayType((), dtype, weak))
    except OverflowError:
        cause = f"the Python integer {value} does not fit in {dtype}."
        raise OverflowError(explain(cause, "use a float, or a wider dtype.")) from None


def type_of(value: object) -> ArrayType:
    """The type that `to_array` would give. Anything with a shape and a dtype has one too."""
    if isinstance(value, Array):
        return value.type
    if isinstance(value, ShapeDtypeStruct):
        return ArrayType(value.shape, canonical_dtype(value.dtype), value.weak_type)
    stand_in: Any = value
    if not hasattr(value, "__array__") and hasattr(value, "shape") and hasattr(value, "dtype"):
        return ArrayType(tuple(stand_in.shape), canonical_dtype(stand_in.dtype))
    return borrow(value).type


def without_repeats(buffer: Buffer) -> Buffer:
    """A view in which each axis of stride zero has length 1."""
    return buffer[(*(slice(None) if stride else slice(1) for stride in buffer.strides), ...)]


def detached_if_small(view: Buffer) -> Buffer:
    """A view keeps all of its base alive, so one of under a quarter of it is copied."""
    base = view.base
    is_small = isinstance(base, np.ndarray) and base.nbytes > 4 * view.nbytes + _ARRAY_OVERHEAD
    return view.copy() if is_small else view


def _as_numpy(value: object) -> Buffer:
    if type(value) is np.ndarray:
        return value
    if isinstance(value, np.ndarray) and hasattr(value, "mask"):
        cause = "masked arrays are not supported: the mask would be lost."
        raise ValueError(explain(cause, "pass `value.filled(...)`, and the mask separately."))
    if hasattr(value, "resolve_neg"):  # PyTorch's `__array__` refuses bfloat16.
        return host_view(value)
    if isinstance(value, PYTHON_SCALARS) or hasattr(type(value), "__array__"):
        return np.asarray(value)
    fix = "pass an array or a number."
    if isinstance(value, (list, tuple)):
        fix = "convert it with `jnp.array(...)`."
    raise TypeError(explain(f"a value of type {type(value).__name__} is not an array.", fix))


def _snapshot(source: Buffer, dtype: DType) -> Buffer:
    # A function that reads one matrix a hundred times should capture it once.
    earlier = _snapshots.get(id(source)) if source.size > LARGEST_INLINE_CONSTANT else None
    if (
        earlier is not None
        and stack.top.symbolic
        and source.dtype == dtype
        and _same_bits(earlier, source)
    ):
        return earlier
    distinct = without_repeats(source) if 0 in source.strides else source
    with np.errstate(over="ignore"):
        copy = _aligned_copy(distinct, dtype)
    if copy.shape != source.shape:
        return np.broadcast_to(copy, source.shape)
    if copy.size <= LARGEST_INLINE_CONSTANT or not stack.top.symbolic:
        return copy
    if earlier is not None and _same_bits(earlier, copy):
        return earlier
    _snapshots[id(source)] = copy
    return copy


def _aligned_copy(source: Buffer, dtype: DType) -> Buffer:
    """NumPy aligns to 16 bytes, at which each wide vector would straddle two cache lines."""
    nbytes = source.size * dtype.itemsize
    if nbytes < _WORTH_ALIGNING or dtype.hasobject:
        return np.array(source, dtype, order="C")
    copy = aligned_empty(source.shape, dtype)
    np.copyto(copy, source, casting="unsafe")
    return copy


def aligned_empty(shape: tuple[int, ...], dtype: DType) -> Buffer:
    block = np.empty(math.prod(shape) * dtype.itemsize + ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, block, -block.ctypes.data % ALIGNMENT)


def _same_bits(first: Buffer, second: Buffer) -> bool:
    if (first.shape, first.dtype) != (second.shape, second.dtype) or not second.flags.c_contiguous:
        return False
    word = np.uint8 if first.nbytes % 8 else np.uint64
    return np.array_equal(first.ravel().view(word), second.ravel().view(word))
