"""The type that an `--arg` stands for."""

from __future__ import annotations

import re

import numpy as np

from lamina_dialects.types import BOOL, C64, C128, ELEMENT_NAMES, NUMBERS, DType, TensorType
from lamina_tools.errors import UsageError

_DTYPES: dict[str, DType] = {
    **{dtype.name: dtype for dtype in NUMBERS | {BOOL}},
    **{ELEMENT_NAMES[dtype]: dtype for dtype in NUMBERS | {BOOL}},
    **{f"u{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{name: np.dtype(name) for name in ("int", "float", "double", "complex")},
    "c64": C64,
    "c128": C128,
}
# NumPy's way round, `f32[64, 256]`, and MLIR's, `tensor<64x256xf32>`.
_SPELLINGS = (
    re.compile(r"(?P<dtype>[a-z]+\d*)(?:\s*\[(?P<shape>.*)\]|\s*\((?P<tuple>.*)\))?"),
    re.compile(r"(?P<dtype>[a-z]+\d*)[\s:]+(?P<shape>\d.*)"),
    re.compile(r"(?:tensor<)?(?P<shape>(?:\d+\s*x\s*)*)(?P<dtype>[a-z]+\d*(?:<\w+>)?)>?"),
)
_EXAMPLES = "write one like f32[64,256] or i64[], or name a .npy file"


def parse_argument(text: str) -> TensorType:
    if text.lower().endswith(".npy"):
        return _type_in_file(text)
    spelled = text.strip().strip("'\"").lower().replace("\N{MULTIPLICATION SIGN}", "x")
    found = next(filter(None, (spelling.fullmatch(spelled) for spelling in _SPELLINGS)), None)
    if found is None:
        raise UsageError(f"--arg {text!r} is not a type: {_EXAMPLES}")
    if found["dtype"] not in _DTYPES:
        known = ", ".join(sorted(dtype.name for dtype in set(_DTYPES.values())))
        raise UsageError(f"--arg {text!r}: {found['dtype']} is no dtype; choose from {known}")
    shape = (found["shape"] or found.groupdict().get("tuple") or "").strip()
    lengths = re.split(r"\s*[,x]\s*|\s+", re.sub(r"\s*[,x]$", "", shape)) if shape else []
    for length in lengths:
        if not re.fullmatch(r"[0-9]+(_[0-9]+)*", length):
            raise UsageError(f"--arg {text!r}: a length must be a whole number, not {length!r}")
        if length[0] == "0" and len(length) > 1:
            raise UsageError(f"--arg {text!r}: commas part the axes, so write 1000, not 1,000")
    type = TensorType(tuple(map(int, lengths)), _DTYPES[found["dtype"]])
    if max((type.nbytes, *type.shape)) >= 2**63:
        raise UsageError(f"--arg {text!r} is too large for any machine")
    return type


def _type_in_file(path: str) -> TensorType:
    try:
        array = np.lib.format.open_memmap(path, mode="r")  # Only its header is read.
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise UsageError(f"{path} is not a .npy file of numbers: {error}") from None
    if array.dtype.name not in _DTYPES:
        raise UsageError(f"{path} holds {array.dtype}, which Lamina does not compute with")
    return TensorType(array.shape, _DTYPES[array.dtype.name])
