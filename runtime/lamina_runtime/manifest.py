"""What an artefact says about itself, and the error codes that it returns.

The manifest lies in the file's read-only data, so it can be read without running any of the file:
`MAGIC`, the format version and the length as little-endian 32-bit words, then that much JSON.

Beside the entries of its header, an artefact called NAME exports one that is the same for all:

    int NAME_call(int64_t rows, void *const *buffers, int64_t *detail);

`buffers` holds the inputs and then the outputs. `rows` is 1 unless a dimension is given at run
time. `detail` may be null; otherwise it gets the number that belongs in a failed check's message.
"""

from __future__ import annotations

import json
import struct
from enum import IntEnum
from typing import Any, TypedDict

FORMAT_VERSION = 1
MAGIC = b"\x89Lamina artefact\r\n"

_PREAMBLE = struct.Struct("<II")


class ArtefactError(ValueError):
    """An artefact cannot be made, or this file is not one that can run here."""


class Code(IntEnum):
    SUCCESS = 0  # Not OK, since <unistd.h> has macros such as F_OK and X_OK.
    UNSUPPORTED_CPU = 1
    BAD_ARGUMENT = 2
    OUT_OF_MEMORY = 3
    NO_DEVICE = 4
    DEVICE_FAILED = 5
    CHECK_FAILED = 16  # For the first of the manifest's checks. The others follow.


class Parameter(TypedDict):
    name: str
    dtype: str
    shape: list[int | None]  # None is the dimension that is given at run time.
    path: list[int | str]  # The keys that lead to an input, from the list of arguments.


class Check(TypedDict):
    error: str  # "index" or "value".
    message: str  # A `{}` stands for the detail.


class Manifest(TypedDict):
    name: str
    architecture: str
    features: list[str]
    gpu: str | None
    lapack: bool
    dimension: str | None  # The name of the one that is given at run time.
    arguments: list[str]  # Of the Python function. Each may be a tree of inputs.
    inputs: list[Parameter]
    outputs: list[Parameter]
    # An output's number, None, {"tuple": [...]}, {"list": [...]} or {"dict": [[key, ...], ...]}.
    results: Any
    checks: list[Check]


def encode(manifest: Manifest) -> bytes:
    text = json.dumps(manifest, separators=(",", ":")).encode()
    return MAGIC + _PREAMBLE.pack(FORMAT_VERSION, len(text)) + text


def decode(file: bytes) -> Manifest:
    """The manifest among the bytes of an artefact. A message continues from the file's name."""
    start = file.find(MAGIC)
    if start < 0:
        raise ArtefactError("was not made by `lamina compile`")
    start += len(MAGIC) + _PREAMBLE.size
    try:
        version, length = _PREAMBLE.unpack_from(file, start - _PREAMBLE.size)
        if version == FORMAT_VERSION:
            manifest: Manifest = json.loads(file[start : start + length])
            return manifest
    except (struct.error, ValueError):
        raise ArtefactError("is damaged: its manifest cannot be read") from None
    raise ArtefactError(
        f"has format version {version}, and this runtime reads version {FORMAT_VERSION}: "
        "upgrade Lamina, or compile it again"
    )


def signature(parameter: Parameter, dimension: str | None) -> str:
    """As in `float32[n,256]`."""
    lengths = (dimension if length is None else length for length in parameter["shape"])
    return f"{parameter['dtype']}[{','.join(map(str, lengths))}]"
