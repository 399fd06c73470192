"""Integer arithmetic where instruction sets really differ: dot products, rounding and packing.

Each function gives the same bits on every target.
"""

from collections.abc import Sequence

import numpy as np
from llvmlite import ir

from memory.dtypes import FLOAT32, INT8, INT16, INT32, UINT8, DataType
from workloads.cpu.simd.emitter import INDEX, emit, llvm_type
from workloads.cpu.simd.pointers import Pointer
from workloads.cpu.simd.targets import Target
from workloads.cpu.simd.values import Vector, fma, join, select, splat

_UINT16 = np.dtype(np.uint16)


def byte_offset(target: Target) -> int:
    """What `dot` subtracts from unsigned bytes: Arm's instruction takes only signed ones."""
    return 128 if target.machine == "aarch64" else 0


def dot(total: Vector, x: Vector, weights: Vector) -> Vector:
    """`total` plus, in each lane, the products of the elements that share that lane's bits.

    That is four uint8 × int8 (see `byte_offset`) or two int16 × int16 for an int32 lane, and one
    product where all types are alike. It never saturates.
    """
    if x.dtype == total.dtype:
        return fma(x, weights, total)
    if x.dtype == INT16:
        return total + _pair_products(x, weights)
    if emit.target.has("avx512vnni", "avxvnni"):
        name = f"llvm.x86.avx512.vpdpbusd.{total.lanes * 32}"
        return total.like(emit.call(name, total.code.type, total.code, x.code, weights.code))
    if byte_offset(emit.target):
        x = (x ^ 128).view(INT8)
    if emit.target.has("dotprod"):
        name = "llvm.aarch64.neon.sdot.v4i32.v16i8"
        return total.like(emit.call(name, total.code.type, total.code, x.code, weights.code))
    (x_even, x_odd), (w_even, w_odd) = _alternate_bytes(x), _alternate_bytes(weights)
    return total + _pair_products(x_even, w_even) + _pair_products(x_odd, w_odd)


def _alternate_bytes(x: Vector) -> tuple[Vector, Vector]:
    """The even bytes and the odd ones, each widened where it lies."""
    pairs = x.view(INT16 if x.dtype == INT8 else _UINT16)
    return (pairs << 8 >> 8).view(INT16), (pairs >> 8).view(INT16)


def _pair_products(a: Vector, b: Vector) -> Vector:
    if emit.target.machine == "x86_64":
        return _x86({16: "pmadd.wd", 32: "pmadd.wd", 64: "pmaddw.d.512"}, INT32, a, b)
    products = a.astype(INT32) * b.astype(INT32)
    return products.shuffle(range(0, a.lanes, 2)) + products.shuffle(range(1, a.lanes, 2))


def _x86(names: dict[int, str] | str, result: DataType, *operands: Vector) -> Vector:
    size = operands[0].lanes * operands[0].dtype.itemsize
    name = names[size] if isinstance(names, dict) else names + ".512" * (size == 64)
    family = {16: "sse2", 32: "avx2", 64: "avx512"}[size]
    lanes = size // result.itemsize
    codes = (operand.code for operand in operands)
    return Vector(
        emit.call(f"llvm.x86.{family}.{name}", llvm_type(result, lanes), *codes), result, lanes
    )


def interleave(rows: Sequence[Vector]) -> list[Vector]:
    """Element i of every row side by side, for each i in turn: the operand that `dot` wants."""
    lanes, count = rows[0].lanes, len(rows)
    block = 16 // rows[0].dtype.itemsize if emit.target.machine == "x86_64" else lanes
    # x86 zips within 16-byte blocks, so deal each row's elements to the blocks first.
    dealt = np.arange(lanes).reshape(count, lanes // block, block // count).transpose(1, 0, 2)
    vectors = (
        [_opaque(row.shuffle(dealt.ravel().tolist())) for row in rows] if lanes > block else rows
    )
    order = np.arange(2 * lanes).reshape(2, lanes // block, 2, block // 2).transpose(2, 1, 3, 0)
    low, high = order.reshape(2, -1).tolist()
    for _ in range(count.bit_length() - 1):
        pairs = zip(vectors[: count // 2], vectors[count // 2 :], strict=True)
        vectors = [_opaque(a.shuffle(half, b)) for a, b in pairs for half in (low, high)]
    return list(vectors)


def _opaque(x: Vector) -> Vector:
    """Stops LLVM from merging a shuffle with its neighbours into a slower general one."""
    if emit.target.machine != "x86_64":
        return x

    signature = ir.FunctionType(x.code.type, [x.code.type])
    return x.like(emit.builder.asm(signature, "", "=v,0", [x.code], side_effect=False))


def nearest_integer(x: Vector) -> Vector:
    """float32 to int32, with ties to even. `x` must be below 2³¹; far below zero it saturates."""
    size = x.lanes * 4
    if emit.target.machine == "x86_64" and size in (16, 32, 64):
        result = llvm_type(INT32, x.lanes)
        if size == 64:
            unused, every_lane = splat(0, INT32, x.lanes).code, splat(-1, INT16).code
            arguments = (x.code, unused, every_lane, INDEX(4))
            code = emit.call("llvm.x86.avx512.mask.cvtps2dq.512", result, *arguments)
        else:
            name = "llvm.x86.avx.cvt.ps2dq.256" if size == 32 else "llvm.x86.sse2.cvtps2dq"
            code = emit.call(name, result, x.code)
        return Vector(code, INT32, x.lanes)
    lowest = splat(-(2.0**31), FLOAT32)
    return rint(select(x > lowest, x, lowest)).astype(INT32)


def rint(x: Vector) -> Vector:
    """The nearest whole number, with ties to even."""
    if emit.target.features:
        return x.apply("roundeven")
    whole = 2.0 ** np.finfo(x.dtype).nmant  # from here up there are no fractions
    return select(abs(x) < whole, (abs(x) + whole - whole).apply("copysign", x), x)


def saturate(values: Sequence[Vector], zero_points: Sequence[Vector]) -> list[Vector]:
    """Each int32 vector plus its zero point, clamped to the zero point's type."""
    dtype, lanes = zero_points[0].dtype, values[0].lanes
    shared = zero_points[0].lanes == 1 and all(z is zero_points[0] for z in zero_points)
    if (
        emit.target.machine == "x86_64"
        and dtype.itemsize == 1
        and shared
        and lanes * 4 == emit.target.vector_bytes
    ):
        groups = (values[at : at + 4] for at in range(0, len(values), 4))
        return [part for group in groups for part in _pack_bytes(group, zero_points[0])]
    limits = np.iinfo(dtype)
    offsets = [zero_point.astype(INT32) for zero_point in zero_points]
    return [
        (value.at_least(limits.min - offset).at_most(limits.max - offset) + offset).astype(dtype)
        for value, offset in zip(values, offsets, strict=True)
    ]


def _pack_bytes(values: Sequence[Vector], zero_point: Vector) -> list[Vector]:
    a, b, c, d = (*values, *values, *values, *values)[:4]
    offset = zero_point.astype(INT16)
    halves = (
        _x86("packssdw" + ".128" * (a.lanes == 4), INT16, *pair).apply("sadd.sat", offset)
        for pair in ((a, b), (c, d))
    )
    name = ("packuswb" if zero_point.dtype == UINT8 else "packsswb") + ".128" * (a.lanes == 4)
    words = _x86(name, zero_point.dtype, *halves).view(INT32)
    # Packing works within 16-byte blocks, which leaves the four vectors dealt among them.
    in_order = words.shuffle(np.arange(a.lanes).reshape(-1, 4).T.ravel().tolist())
    return in_order.view(zero_point.dtype).split(a.lanes)[: len(values)]


def look_up(table: Pointer, indices: Vector) -> Vector:
    """`table[indices]` for a table of 256 bytes."""
    lanes, result = indices.lanes, llvm_type(UINT8, indices.lanes)
    if emit.target.has("avx512vbmi") and lanes == 64:
        a, b, c, d = ((table + at).load(64).code for at in range(0, 256, 64))
        low, high = (
            Vector(
                emit.call("llvm.x86.avx512.vpermi2var.qi.512", result, x, indices.code, y),
                table.dtype,
                lanes,
            )
            for x, y in ((a, b), (c, d))
        )
        return select(indices < 128, low, high)
    found = splat(0, UINT8, lanes)
    if emit.target.has("neon") and lanes == 16:
        for at in range(0, 256, 64):
            quarter = ((table + at + i).load(16).code for i in range(0, 64, 16))
            code = emit.call(
                "llvm.aarch64.neon.tbx4.v16i8", result, found.code, *quarter, (indices - at).code
            )
            found = found.like(code)
    elif emit.target.has("avx2") and lanes >= 32:
        for at in range(0, 256, 16):
            row = join([(table + at).load(16)] * (lanes // 16))
            # An index with its top bit set picks zero: saturate all but this row's into that.
            found |= _x86("pshuf.b", UINT8, row, (indices - at).apply("uadd.sat", 0x70))
    else:
        return table.take(indices.astype(INT32))
    return found.view(table.dtype)
