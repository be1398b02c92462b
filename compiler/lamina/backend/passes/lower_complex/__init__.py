"""The `lower-complex` pass: each complex array becomes a pair of real ones.

An argument, a result or a captured constant keeps its bytes: it gets a last axis of length 2.
So do the matrices of a factorisation or solve, whose routine works on pairs.
"""

from __future__ import annotations

from collections.abc import Sequence

from lamina.backend.kernels.sizes import is_tiny
from lamina.backend.kernels.work import LINEAR_ALGEBRA
from lamina.backend.passes.lower_complex.arithmetic import Complex, Real
from lamina.backend.passes.lower_complex.fourier import expand_transform, in_pairs
from lamina.backend.passes.lower_complex.functions import FORMULAS
from lamina.backend.passes.lower_complex.products import expand_products
from lamina.backend.passes.simplify import simplify
from lamina.backend.passes.simplify.matching import made_by
from lamina.backend.targets.target import GpuTarget, Target
from lamina_dialects.builder import Builder, rewrite
from lamina_dialects.ir import Block, Function, Op, Value
from lamina_dialects.types import BOOL, COMPLEXES, I64, TensorType, real_dtype
from lamina_dialects.verifier import InvalidIRError

# These treat the two parts alike and apart.
_PARTWISE = frozenset(
    {"neg", "add", "sub", "select", "reduce", "cumulative", "copy", "opaque"}
    | {"broadcast", "reshape", "transpose", "reverse", "slice", "pad", "concatenate"}
    | {"windows", "dynamic_slice", "dynamic_update_slice", "gather", "scatter"}
)
_SHORT_FORMULAS = frozenset({"mul", "scale", "chain", "conj", "real", "imag", "eq", "ne", "abs"})


def lower_complex(function: Function, target: Target) -> None:
    """Expand transforms and products along an axis, and then split each value in two."""

    def expand(build: Builder, op: Op) -> list[Value] | None:
        if op.name == "fourier":
            return expand_transform(build, op, has_loops=not isinstance(target, GpuTarget))
        return expand_products(build, op)

    body = function.body
    rewrite(body, expand)
    once = set(body.ops)
    rewrite(body, lambda build, op: _as_a_loop(build, op) if op in once else None)
    function.body = _Splitter().with_interleaved_ends(body)
    simplify(function, target)


def _as_a_loop(build: Builder, op: Op) -> list[Value] | None:
    """A long formula on a tiny array, which would otherwise be written out for each element.

    Flat, the array is a kernel's. Code that runs once could never repay the compile of the copies.
    """
    is_long = op.name in FORMULAS and op.name not in _SHORT_FORMULAS
    if not is_long or op.operands[0].dtype not in COMPLEXES:
        return None
    shape, flat = op.result.shape, (op.result.type.size,)
    if not is_tiny(shape) or is_tiny(flat):
        return None
    # `opaque` keeps `simplify` from moving the work back above the reshape.
    operands = [
        build("opaque", build("reshape", x, shape=flat)) if x.shape else x for x in op.operands
    ]
    return [build("reshape", build(op.name, *operands, **op.attributes), shape=shape)]


def _interleaved(type: TensorType) -> TensorType:
    return TensorType((*type.shape, 2), real_dtype(type.dtype))


def _unpack(build: Builder, pairs: Value) -> list[Value]:
    columns = (build.sliced(pairs, -1, part, part + 1) for part in (0, 1))
    return [build("reshape", column, shape=pairs.shape[:-1]) for column in columns]


def _pack(build: Builder, parts: Sequence[Value]) -> Value:
    if len(parts) == 1:
        return parts[0]
    updates, bases = [], parts
    while pair := _updates_that_made(bases):
        updates.append(pair)
        bases = [op.operands[0] for op in pair]
    if (pairs := _unpacked_from(bases)) is not None:
        # Updating the interleaved array costs only the update, if that can be done in place.
        for real, imag in reversed(updates):
            values, indices = _pack(build, [real.operands[1], imag.operands[1]]), real.operands[2:]
            last = [] if real.name == "scatter" else [build.constant(0, I64)]
            pairs = build(real.name, pairs, values, *indices, *last, **real.attributes)
        return pairs
    columns = [build("reshape", part, shape=(*part.shape, 1)) for part in parts]
    return build("concatenate", *columns, axis=parts[0].type.rank)


def _updates_that_made(parts: Sequence[Value]) -> tuple[Op, Op] | None:
    """The two ops, if each part comes from an update of the same places."""
    real, imag = (part.op for part in parts)
    if real is None or imag is None or real.name not in ("dynamic_update_slice", "scatter"):
        return None
    first, second = ((op.name, op.attributes, op.operands[2:]) for op in (real, imag))
    return (
        (real, imag)
        if first == second and real.operands[1].shape == imag.operands[1].shape
        else None
    )


def _unpacked_from(parts: Sequence[Value]) -> Value | None:
    """The interleaved array whose two parts these are, if there is one."""
    sources = []
    for number, part in enumerate(parts):
        reshape = made_by(part, "reshape")
        column = reshape and made_by(reshape.operands[0], "slice")
        if not column or column.result.shape != (*part.shape, 1):
            return None
        if (
            column.operands[0].shape != (*part.shape, 2)
            or column.attributes["starts"][-1] != number
        ):
            return None
        sources.append(column.operands[0])
    return sources[0] if sources[0] is sources[1] else None


class _Splitter:
    def __init__(self) -> None:
        self.parts: dict[Value, list[Value]] = {}  # One for a real value, two for a complex one.

    def lower(self, build: Builder, ops: Sequence[Op]) -> None:
        for op in ops:
            build.location = op.location
            if (z := _squared_magnitude_of(op)) is not None:
                number = Complex(*(Real(build, part) for part in self.parts[z]))
                self.parts[op.result] = [number.squared_magnitude().value]
                continue
            if op.name == "lanes" and _suits_pairs(op.regions[0]):
                self._lanes_in_pairs(build, op)
                continue
            if _is_complex_routine(op):
                self._routine(build, op)
                continue
            if op.regions or not any(v.dtype in COMPLEXES for v in op.operands + op.results):
                regions = [self._region(region) for region in op.regions]
                operands = self._flattened(op.operands)
                self._bind(
                    op.results, build.op(op.name, *operands, regions=regions, **op.attributes)
                )
                continue
            if op.name in ("callback", "call"):
                self._call(build, op)
                continue
            parts = _lower_op(build, op, [self.parts[value] for value in op.operands])
            shape = op.result.shape
            self.parts[op.result] = [
                part if part.shape == shape else build("broadcast", part, shape=shape, axes=())
                for part in parts
            ]

    def _call(self, build: Builder, op: Op) -> None:
        """A callee has been through this pass already, and takes its arrays interleaved."""
        types = [_interleaved(v.type) if v.dtype in COMPLEXES else v.type for v in op.results]
        operands = [_pack(build, self.parts[value]) for value in op.operands]
        attributes = op.attributes if op.name == "call" else {"results": tuple(types)}
        results = build.op(op.name, *operands, **attributes)
        self._bind_interleaved(build, op.results, results)

    def _routine(self, build: Builder, op: Op) -> None:
        """A factorisation or solve takes each row of pairs as one axis."""
        operands = [
            build("reshape", _pack(build, self.parts[x]), shape=(*x.shape[:-1], 2 * x.shape[-1]))
            for x in op.operands
        ]
        found = build.op(op.name, *operands, **op.attributes, in_pairs=True)
        results = [
            build("reshape", new, shape=(*old.shape, 2)) if old.dtype in COMPLEXES else new
            for old, new in zip(op.results, found, strict=True)
        ]
        self._bind_interleaved(build, op.results, results)

    def _lanes_in_pairs(self, build: Builder, op: Op) -> None:
        """A batch stays interleaved, and each lane takes apart only what it must."""
        operands = [_pack(build, self.parts[value]) for value in op.operands]
        body = self.with_interleaved_ends(op.regions[0])
        results = build.op(op.name, *operands, regions=[body], **op.attributes)
        self._bind_interleaved(build, op.results, results)

    def with_interleaved_ends(self, block: Block) -> Block:
        """The block, whose complex arguments and results keep their bytes."""
        build = Builder()
        arguments = [
            Value(_interleaved(old.type)) if old.dtype in COMPLEXES else old
            for old in block.arguments
        ]
        self._bind_interleaved(build, block.arguments, arguments)
        self.lower(build, block.ops)
        results = [_pack(build, self.parts[value]) for value in block.results]
        return Block(arguments, build.ops, results)

    def _bind_interleaved(
        self, build: Builder, values: Sequence[Value], arrays: Sequence[Value]
    ) -> None:
        for old, new in zip(values, arrays, strict=True):
            self.parts[old] = _unpack(build, new) if old.dtype in COMPLEXES else [new]

    def _region(self, block: Block) -> Block:
        arguments = [
            Value(TensorType(value.shape, real_dtype(value.dtype)))
            for value in block.arguments
            for _ in range(_part_count(value))
        ]
        self._bind(block.arguments, arguments)
        build = Builder()
        self.lower(build, block.ops)
        return Block(arguments, build.ops, self._flattened(block.results))

    def _flattened(self, values: Sequence[Value]) -> list[Value]:
        return [part for value in values for part in self.parts[value]]

    def _bind(self, values: Sequence[Value], flattened: Sequence[Value]) -> None:
        parts = iter(flattened)
        for value in values:
            self.parts[value] = [next(parts) for _ in range(_part_count(value))]


def _is_complex_routine(op: Op) -> bool:
    return op.name in LINEAR_ALGEBRA and op.operands[0].dtype in COMPLEXES


def _suits_pairs(lane: Block) -> bool:
    """Whether it calls a routine, or all that it does with complex arrays is to pick their rows."""
    names = {op.name for op in lane.walk() if any(x.dtype in COMPLEXES for x in op.results)}
    return names - {"reshape"} == {"gather"} or any(map(_is_complex_routine, lane.ops))


def _squared_magnitude_of(op: Op) -> Value | None:
    """The z of `abs(z) ** 2`, which needs neither a root nor the scaling that protects one."""
    is_square = op.name == "mul" and op.operands[0] is op.operands[1]
    magnitude = made_by(op.operands[0], "abs") if is_square else None
    return magnitude.operands[0] if magnitude and magnitude.operands[0].dtype in COMPLEXES else None


def _part_count(value: Value) -> int:
    return 2 if value.dtype in COMPLEXES else 1


def _lower_op(build: Builder, op: Op, operands: list[list[Value]]) -> list[Value]:
    name, attributes = op.name, op.attributes
    dtype = real_dtype(op.results[0].dtype)
    if name in _PARTWISE:
        # Index 0 is the real part and -1 the imaginary one; of a real operand both are itself.
        return [build(name, *(parts[i] for parts in operands), **attributes) for i in (0, -1)]
    if name in FORMULAS:
        numbers = (Complex(Real(build, real), Real(build, imag)) for real, imag in operands)
        result = FORMULAS[name](*numbers, **attributes)
        return [result.value] if isinstance(result, Real) else [result.re.value, result.im.value]
    match name, operands:
        case "constant", _:
            array = attributes["value"]
            return [build.constant(part, dtype) for part in (array.real, array.imag)]
        case "captured", _:
            shape, _ = _interleaved(op.result.type)
            return _unpack(build, build(name, index=attributes["index"], shape=shape, dtype=dtype))
        case "tape_read", [[tape], [index]]:
            shape, _ = _interleaved(op.result.type)
            return _unpack(build, build(name, tape, index, shape=shape, dtype=dtype))
        case "tape_write", [[tape], [index], parts]:
            return [build(name, tape, index, _pack(build, parts))]
        case "fourier", _:
            transformed = in_pairs(build, op, *(_pack(build, parts) for parts in operands))
            return _unpack(build, transformed) if op.result.dtype in COMPLEXES else [transformed]
        case "empty", _:
            return [build(name, shape=op.result.shape, dtype=dtype) for _ in range(2)]
        case "complex", [[real], [imag]]:
            return [real, imag]
        case "convert", [[real, imag]] if dtype == BOOL:
            return [build("or", *(build(name, part, dtype=BOOL) for part in (real, imag)))]
        case "convert", [parts]:
            parts = [build(name, part, dtype=dtype) for part in parts]
            return [*parts, build.constant(0, dtype)][: _part_count(op.result)]
        case "dot_general", [lhs, rhs]:
            ac, ad, bc, bd = (build(name, x, y, **attributes) for x in lhs for y in rhs)
            return [build("sub", ac, bd), build("add", ad, bc)]
    raise InvalidIRError(f"{name} on complex numbers must be lowered earlier", op.location)
