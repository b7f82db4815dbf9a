"""Writes triton.json: what Triton's compiler says of AMD's lane layouts and descriptors.

It needs no GPU. `nox -s triton` runs it, and with `-- --check` only compares.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import triton
from triton._C.libtriton import gluon_ir, ir
from triton.backends.compiler import GPUTarget
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon._runtime import GluonASTSource
from triton.experimental.gluon.language.amd import AMDMFMALayout, AMDWMMALayout, cdna4, cdna5

OUTPUT = Path(__file__).with_name("triton.json")
CONTEXT = ir.context()
ir.load_dialects(CONTEXT)
BUILDER = gluon_ir.GluonOpBuilder(CONTEXT, "gfx1250")


def bases(layout, shape, transpose=False):
    """What each bit of a value's index, and then of a thread's, adds to the (row, column)."""
    if not isinstance(layout, gl.DistributedLinearLayout):
        layout = BUILDER.to_linear_layout(layout._to_ir(BUILDER), shape)
    found = {"value": layout.reg_bases, "thread": layout.lane_bases + layout.warp_bases}
    return {key: [b[::-1] if transpose else b for b in value] for key, value in found.items()}


def describe(parent, depth, width, scale_layout=None, packed=None, rows=16, cols=16):
    """`width` elements of a lane are neighbours along K. `packed` is the parent for e2m1."""

    def operands(parent, depth, suffix):
        a, b = (gl.DotOperandLayout(index, parent, width) for index in (0, 1))
        return {"a" + suffix: bases(a, [rows, depth]), "b" + suffix: bases(b, [depth, cols], True)}

    parts = {"sum": bases(parent, [rows, cols]), **operands(parent, depth, "")}
    if scale_layout:
        parts |= operands(packed, depth // 2, "4")
        for index, (side, extent) in enumerate([("a", rows), ("b", cols)]):
            operand = gl.DotOperandLayout(index, parent, width)
            parts[side + "_scales"] = bases(scale_layout(operand, [extent, 4]), None)
    return parts


def wmma(depth, waves=(), tiles=()):
    return AMDWMMALayout(3, False, list(waves), list(tiles), [16, 16, depth])


def mfma(version, depth):
    return AMDMFMALayout(version, [16, 16, depth], False, [1, 1])


def layouts():
    grid = [[0, 1], [0, 2], [1, 0]]
    pairs = [[0, 2], [0, 4], [2, 0]], [[0, 1], [1, 0]]  # Of the waves, and of a wave's tiles.
    wmma_scales, mfma_scales = cdna5.get_wmma_scale_layout, cdna4.get_mfma_scale_layout
    return {
        "mfma_f32_16x16x16f16": describe(mfma(3, 16), 16, 4),
        "mfma_f32_16x16x16bf16_1k": describe(mfma(3, 16), 16, 4),
        "mfma_f32_16x16x32_fp8_fp8": describe(mfma(3, 32), 32, 8),
        "mfma_f32_16x16x32_f16": describe(mfma(4, 32), 32, 8),
        "mfma_f32_16x16x32_bf16": describe(mfma(4, 32), 32, 8),
        "mfma_scale_f32_16x16x128_f8f6f4": describe(
            mfma(4, 128), 128, 16, mfma_scales, mfma(4, 128)
        ),
        "wmma_f32_16x16x32_f16": describe(wmma(32), 32, 8),
        "wmma_f32_16x16x32_bf16": describe(wmma(32), 32, 8),
        "wmma_scale_f32_16x16x128_f8f6f4": describe(wmma(128), 128, 16, wmma_scales, wmma(64)),
        "64 x 128 on 2 x 4 waves": describe(
            wmma(128, grid), 128, 16, wmma_scales, wmma(64, grid), 64, 128
        ),
        "128 x 128 on 2 x 4 waves of 2 x 2 tiles": describe(
            wmma(128, *pairs), 128, 16, wmma_scales, wmma(64, *pairs), 128, 128
        ),
    }


def llvm_ir(kernel, arch, pointers, **constants):
    signature = dict.fromkeys(pointers, "*u8") | dict.fromkeys(constants, "constexpr")
    target = GPUTarget("hip", arch, 32 if arch == "gfx1250" else 64)
    source = GluonASTSource(kernel, signature, constants)
    text = triton.compile(source, target=target, options={"num_warps": 1}).asm["llir"]
    return re.sub(r", !dbg !\d+", "", text)


@gluon.jit
def scaled_product(
    out, FORMAT: gl.constexpr, PARENT: gl.constexpr, OWN: gl.constexpr, WMMA: gl.constexpr
):
    a = gl.full([16, 64 if FORMAT == "e2m1" else 128], 1, gl.uint8, gl.DotOperandLayout(0, OWN, 16))
    b = gl.full([128, 16], 2, gl.uint8, gl.DotOperandLayout(1, PARENT, 16))
    total = gl.zeros([16, 16], gl.float32, PARENT)
    if WMMA:
        total = cdna5.wmma_scaled(a, 101, FORMAT, b, 102, "e5m2", total)
    else:
        total = cdna4.mfma_scaled(a, 101, FORMAT, b, 102, "e5m2", total)
    gl.store(out, gl.sum(gl.sum(total, 0), 0).to(gl.uint8))


def format_numbers():
    """The number by which each scaled instruction knows the format of A."""
    numbers = {}
    for name, arch, parent, packed, position in [
        ("mfma_scale_f32_16x16x128_f8f6f4", "gfx950", mfma(4, 128), mfma(4, 128), 3),
        ("wmma_scale_f32_16x16x128_f8f6f4", "gfx1250", wmma(128), wmma(64), 0),
    ]:
        for format in ["e4m3", "e5m2", "e2m1"]:
            own = packed if format == "e2m1" else parent
            constants = {"FORMAT": format, "PARENT": parent, "OWN": own, "WMMA": arch == "gfx1250"}
            text = llvm_ir(scaled_product, arch, ["out"], **constants)
            call = re.search(rf"call .*{name.replace('_', '.')}[\w.]*\((.*)\)", text)[1]
            argument = re.sub(r"<[^<>]*>", "", call).split(",")[position]
            numbers.setdefault(name, {})[format] = int(argument.split()[-1])
    return numbers


@gluon.jit
def unscaled_product(
    out,
    A: gl.constexpr,
    B: gl.constexpr,
    PARENT: gl.constexpr,
    DEPTH: gl.constexpr,
    WIDTH: gl.constexpr,
):
    a = gl.full([16, DEPTH], 1, A, gl.DotOperandLayout(0, PARENT, WIDTH))
    b = gl.full([DEPTH, 16], 2, B, gl.DotOperandLayout(1, PARENT, WIDTH))
    total = cdna5.wmma(a, b, gl.zeros([16, 16], gl.int32 if gl.int8 == A else gl.float32, PARENT))
    gl.store(out, gl.sum(gl.sum(total, 0), 0).to(gl.uint8))


def add_unscaled(facts: dict[str, Any]) -> None:
    """The instruction that Triton takes for each pair of formats, with its layouts."""
    dtypes = {"e4m3": gl.float8e4nv, "e5m2": gl.float8e5, "int8": gl.int8, "float32": gl.float32}
    cases = [(a, b, 128, 16) for a in ("e4m3", "e5m2") for b in ("e4m3", "e5m2")]
    facts["unscaled"] = {}
    for a, b, depth, width in [*cases, ("int8", "int8", 64, 16), ("float32", "float32", 4, 2)]:
        constants = {"PARENT": wmma(depth), "DEPTH": depth, "WIDTH": width}
        text = llvm_ir(unscaled_product, "gfx1250", ["out"], A=dtypes[a], B=dtypes[b], **constants)
        name = re.findall(r"call .*@llvm.amdgcn.(wmma[\w.]*?)\.v\d", text)[0].replace(".", "_")
        facts["unscaled"][name] = f"{a} by {b}"
        facts["layouts"][name] = describe(wmma(depth), depth, width)


@gluon.jit
def tensor_copy(
    WINDOW: gl.constexpr,
    DTYPE: gl.constexpr,
    BOX: gl.constexpr,
    LAYOUT: gl.constexpr,
    SIGNALS: gl.constexpr,
    STORES: gl.constexpr,
):
    box = gl.allocate_shared_memory(DTYPE, BOX, LAYOUT)
    data = gl.to_tensor(WINDOW[0]).to(gl.pointer_type(DTYPE))
    window = cdna5.tdm.make_tensor_descriptor(
        data, [WINDOW[2], WINDOW[3]], [WINDOW[1], 1], BOX, LAYOUT
    )
    barrier = None
    if SIGNALS:
        barrier = gl.allocate_shared_memory(gl.int64, [1], cdna5.mbarrier.MBarrierLayout())
        cdna5.mbarrier.init(barrier, 5)
    if STORES:
        cdna5.tdm.async_store(window, [0, 0], box, mbarrier=barrier)
    else:
        cdna5.tdm.async_load(window, [0, 0], box, mbarrier=barrier)
    if SIGNALS:
        cdna5.mbarrier.wait(barrier, 0)


def fold(text):
    """The same code with the start of LDS as address 0, which leaves descriptors constant."""
    values = {}
    start = r"ptr addrspace\(3\) @global_smem"
    text = re.sub(rf"ptrtoint \({start} to i32\)", "0", text)
    text = re.sub(rf"ptrtoint \([^%]*?{start}, i32 (\d+)\) to i32\)", r"\1", text)

    def number(word):
        return values[word] if word in values else int(word) % 2**32

    def vector(words):
        if words in values:
            return values[words]
        literal = re.search(r"<(i32 [^<>]*)>", words)[1]  # It may be cast there and back.
        return [
            0 if word == "poison" else number(word) for word in re.findall(r"i32 ([\w-]+)", literal)
        ]

    operations = {"lshr": int.__rshift__, "and": int.__and__, "or": int.__or__}
    for line in text.splitlines():
        if found := re.match(r" *(%\d+) = (lshr|and|or) .*i32 (\S+), (\S+)$", line):
            name, operation, x, y = found.groups()
            if all(word in values or word[0] != "%" for word in (x, y)):
                values[name] = operations[operation](number(x), number(y))
        elif found := re.match(r" *(%\d+) = insertelement <.*?> (.*), i32 (\S+), i64 (\d)", line):
            name, old, value, index = found.groups()
            values[name] = list(vector(old))
            values[name][int(index)] = number(value)
        elif found := re.search(
            r"tensor[\w.]*lds\(<4 x i32> (.*?), <8 x i32> (.*?), <4 x i32> z", line
        ):
            return vector(found[1]) + vector(found[2])
    raise LookupError("no tensor copy")


def descriptors():
    """Each box is (element bytes, rows, columns, pad bytes), as in probes.cu."""
    found = {"descriptors": []}
    for box, window, signals in [
        ((1, 8, 128, 16), (0x7ABC_1234_5670, 0x1234_5678_9AB0, 0x12345, 0x6789A), False),
        ((1, 16, 32, 16), (0x1_0000_0010, 48, 0, 16), False),
        ((2, 4, 128, 8), (0x2_0000_0100, 4096, 3, 70000), True),
        ((4, 32, 16, 0), (0x3_0000_0000, 20, 100, 9), True),
    ]:
        size, rows, cols, pad = box
        layout = gl.SwizzledSharedLayout(1, 1, 1, [1, 0])
        if pad:
            layout = gl.PaddedSharedLayout.with_identity_for(
                [[cols, pad // size]], [rows, cols], [1, 0]
            )
        dtype = {1: gl.uint8, 2: gl.float16, 4: gl.float32}[size]
        constants = {"DTYPE": dtype, "BOX": (rows, cols), "LAYOUT": layout, "SIGNALS": signals}
        text, store = (
            llvm_ir(tensor_copy, "gfx1250", [], WINDOW=window, STORES=stores, **constants)
            for stores in (False, True)
        )
        entry = {"box": box, "window": window, "barrier": None, "words": fold(text)}
        entry["store"] = fold(store)
        if signals:
            state, address = re.search(r"store i64 (\d+), .*@global_smem, i32 (\d+)", text).groups()
            entry["barrier"] = int(address)
            found["barrier_of_5"] = int(state)
            found["phase_mask"] = int(re.search(r"and i64 %\d+, (\d+)", text)[1])
        found["descriptors"].append(entry)
    return found


@gluon.jit
def buffer_store(out):
    offsets = gl.arange(0, 32, gl.BlockedLayout([1], [32], [1], [0]))
    cdna5.buffer_store(offsets.to(gl.uint8), out, offsets)


def buffer_flags():
    text = llvm_ir(buffer_store, "gfx1250", ["out"])
    return int(re.search(r"call .*make.buffer.rsrc.*, i32 (\d+)\)", text)[1])


def hip_constants():
    """From the HIP headers that Triton ships, by the host's C compiler."""
    members = "sharedMemPerBlock maxSharedMemoryPerMultiProcessor multiProcessorCount"
    members += " memoryClockRate memoryBusWidth l2CacheSize gcnArchName"
    wanted = [f"offsetof(hipDeviceProp_tR0600, {member})" for member in members.split()]
    wanted += ["sizeof(hipDeviceProp_tR0600)", "hipStreamCaptureModeRelaxed"]
    source = "#include <stddef.h>\n#include <hip/hip_runtime_api.h>\n"
    source += f"long values[] = {{{', '.join(wanted)}}};"
    include = Path(triton.__file__).parent / "backends/amd/include"
    command = ["cc", "-D__HIP_PLATFORM_AMD__", f"-I{include}", "-S", "-o-", "-xc", "-"]
    assembly = subprocess.check_output(command, input=source, text=True)
    return dict(zip(wanted, map(int, re.findall(r"\.quad\s+(\d+)", assembly)), strict=True))


def dumps(value, depth=0):
    """JSON with a line for each layout or descriptor."""
    if not isinstance(value, dict | list) or {"value", "box"} & set(map(str, value)):
        return json.dumps(value)
    is_dict = isinstance(value, dict)
    items = [(f'"{k}": ', v) for k, v in value.items()] if is_dict else [("", v) for v in value]
    lines = ",\n".join("  " * (depth + 1) + key + dumps(item, depth + 1) for key, item in items)
    return f"{'[{'[is_dict]}\n{lines}\n{'  ' * depth}{']}'[is_dict]}"


def main():
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TRITON_CACHE_DIR"] = cache
        facts = {"triton": triton.__version__, "layouts": layouts(), "formats": format_numbers()}
        add_unscaled(facts)
        facts |= {**descriptors(), "buffer_flags": buffer_flags(), "hip": hip_constants()}
    text = dumps(facts) + "\n"
    if "--check" not in sys.argv:
        OUTPUT.write_text(text)
    elif OUTPUT.read_text() != text:
        sys.exit(f"{OUTPUT.name} is not what Triton {triton.__version__} says")


if __name__ == "__main__":
    main()
