"""Take the source locations out of MLIR, LLVM IR and assembly, and keep them beside each line."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from mlir import ir

from lamina_dialects.ir import Location
from lamina_dialects.syntax import parse_attribute

_MLIR_LOCATION = re.compile(r' loc\((?:unknown|"-":\d+:\d+|("[^"]*"):(\d+):\d+)\)')
_NODE = re.compile(r"^!(\d+) = (?:distinct )?!\w+\((.*)\)$", re.MULTILINE)
_FIELD = re.compile(r'(\w+): ("[^"]*"|!?\w+)')
_ATTACHMENT = re.compile(r",? !dbg !(\d+)")
_FILE = re.compile(r'\s*\.file\s+(\d+)((?:\s+"(?:[^"\\]|\\.)*")+)')
_PLACE = re.compile(r"\s*\.loc\s+(\d+)\s+(\d+)")
_SECTION = re.compile(r"\s*\.(section|text|data|amdgpu_metadata)\b")
_DEBUG_ONLY = re.compile(r"\s*(\.cfi_|(\.L|\$L__)(tmp|func_begin)\d+:)")


class Line(NamedTuple):
    text: str
    location: Location | None = None


def mlir_lines(module: ir.Module) -> list[Line]:
    lines = []
    for text in module.operation.get_asm(enable_debug_info=True, use_local_scope=True).splitlines():
        places = [(file, line) for file, line in _MLIR_LOCATION.findall(text) if file]
        location = _location(parse_attribute(places[-1][0]), places[-1][1]) if places else None
        lines.append(Line(_MLIR_LOCATION.sub("", text), location))
    return lines


def llvm_lines(llvm_ir: str) -> list[Line]:
    nodes = {f"!{number}": dict(_FIELD.findall(body)) for number, body in _NODE.findall(llvm_ir)}

    def location(node: dict[str, str]) -> Location | None:
        if "scope" not in node or "name" in node:
            return None
        file = nodes[nodes[node["scope"]]["file"]]
        path = os.path.join(*(parse_attribute(file[key]) for key in ("directory", "filename")))
        return _location(path, node.get("line", "0"))

    lines = []
    for text in llvm_ir.splitlines():
        found = _ATTACHMENT.search(text)
        if not re.match(r"!llvm\.dbg|!\d+ = (distinct )?!DI", text):
            place = location(nodes[f"!{found[1]}"]) if found else None
            lines.append(Line(_ATTACHMENT.sub("", text), place))
    return lines


def assembly_lines(assembly: str) -> list[Line]:
    files = {number: _path(quoted) for number, quoted in _FILE.findall(assembly)}
    lines, location, is_debug_section = [], None, False
    for text in assembly.splitlines():
        if _SECTION.match(text):
            is_debug_section, location = ".debug_" in text, None
        if found := _PLACE.match(text):
            location = _location(files[found[1]], found[2])
        elif not (is_debug_section or _FILE.match(text) or _DEBUG_ONLY.match(text)):
            is_instruction = re.match(r"\s+[a-z@]", text)
            lines.append(Line(text.removesuffix(", debug"), location if is_instruction else None))
    return lines


def _path(quoted: str) -> str:
    parts = re.findall(r'"((?:[^"\\]|\\.)*)"', quoted)
    unescaped = (part.encode().decode("unicode_escape").encode("latin-1") for part in parts)
    return os.fsdecode(os.path.join(*unescaped))


def _location(file: str, line: str) -> Location | None:
    """MLIR gives what has no location the place in the text that it parsed, which it calls "-"."""
    is_python = int(line) > 0 and os.path.basename(file) not in ("-", "<unknown>")
    return Location(file, int(line)) if is_python else None
