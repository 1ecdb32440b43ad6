"""Ask ptxas what it fused: give each instruction a source line, and read them back from its output.

Triton's wheel carries both ptxas and nvdisasm.
"""

import random
import re
import subprocess
from pathlib import Path

import triton

from tiletwin.simulator.alu import as_assembled
from tiletwin.simulator.alu.decoding import semantics_for
from tiletwin.simulator.alu.forms import Rewritten
from tiletwin.simulator.ptx.parser import parse

TOOLS = Path(triton.__file__).parent / "backends/nvidia/bin"
PTXAS = TOOLS / "ptxas"
WIDTHS = {"f32": 32, "f64": 64, "f16": 16, "f16x2": 32, "bf16": 16, "bf16x2": 32}
TYPES = ("f32", "f32", *WIDTHS)
QUOTIENTS = (
    *(
        f"div.{how}.f32 RESULT, {a}, B;"
        for how in ("full", "approx", "approx.ftz")
        for a in ("A", 1.0)
    ),
    "rcp.approx.f32 RESULT, B;",
)
# These end a basic block, or look as if they might.
INTERRUPTIONS = (
    "bar.sync 0;",
    "membar.gl;",
    "@%p1 st.global.b32 [%out + 4], %t;",
    "@%p1 ret;",
    "@%never st.global.b32 [%out + 4], %t;",
    "div.u32 %u, %t, %n; st.global.b32 [%out], %u;",
    "div.s32 %u, %t, %n; st.global.b32 [%out], %u;",
    "shfl.sync.bfly.b32 %u, %t, 1, 31, -1; st.global.b32 [%out], %u;",
)


def random_kernel(name, seed, types):
    """Products and sums of one type, with negations, constants, branches and loops among them."""
    rng = random.Random(seed)
    type = rng.choice(types)
    width, count = WIDTHS[type], 0
    lines, unread = [], set()

    def new(statement):
        nonlocal count
        count += 1
        lines.append(statement.replace("RESULT", f"%v{count}"))
        return f"%v{count}"

    def load():
        return new(f"ld.volatile.global.b{width} RESULT, [%out + 8];")

    def store(value):
        lines.append(f"st.volatile.global.b{width} [%out + 16], {value};")

    def factor():
        if rng.random() < 0.8:
            return load()
        if rng.random() < 0.5:
            return new(f"ld.param.b{width} RESULT, [scale];")
        return new(f"mov.b{width} RESULT, {0x4123412341234123 + count >> 64 - width};")

    def stretch(known, depth):
        known, pairs = list(known), set()

        def old():
            value = rng.choice(known[-4:]) if known and rng.random() < 0.8 else load()
            unread.discard(value)
            return value

        for _ in range(rng.randint(3, 12)):
            flags = rng.choice([""] * 12 + [".rn"] + [".ftz"] * (type in ("f32", "f16", "f16x2")))
            kind = rng.choices(["mul", "add", "neg", "store", "other", "nest"], [8, 9, 1, 1, 1, 1])[
                0
            ]
            if kind == "mul":
                a, b = old() if rng.random() < 0.2 else load(), factor()
                line = f"mul{flags}.{type} RESULT, {a}, {b};"
                if type == "f32" and rng.random() < 0.25:
                    line = rng.choice(QUOTIENTS).replace("A", a).replace("B", b)
                known.append(new(line))
            elif kind == "add":
                a, b = old(), old()
                b = load() if frozenset((a, b)) in pairs else b  # a compiler leaves no repeats
                pairs.add(frozenset((a, b)))
                known.append(new(f"{rng.choice(['add', 'sub'])}{flags}.{type} RESULT, {a}, {b};"))
            elif kind == "neg":
                choice = (
                    f"selp.b{width} RESULT, {old()}, {load()}, %p1;" if rng.random() < 0.3 else ""
                )
                known.append(new(choice or f"neg.{type} RESULT, {old()};"))
            elif kind == "store":
                store(old())
            elif kind == "other":
                lines.append(rng.choice(INTERRUPTIONS))
            elif depth:
                label, is_loop = f"L{len(lines)}", rng.random() < 0.3
                condition = "ld.volatile.global.b32 %u, [%out]; setp.ne.u32 %p0, %u, 0;"
                jump = f"{condition} @%p0 bra {label};"
                lines.append(f'{label}: .pragma "nounroll";' if is_loop else jump)
                stretch(known, depth - 1)
                lines.append(jump if is_loop else f"{label}:")
            unread.update(known[-1:] if kind in ("mul", "add", "neg") else [])
        return [store(value) or unread.remove(value) for value in known if value in unread]

    stretch([], 2)
    return "\n".join(
        [
            f".visible .entry {name}(.param .u64 out, .param .b{width} scale, .param .u32 n) {{",
            f".reg .b{width} %v<{count + 1}>; .reg .b32 %t, %u, %n; .reg .b64 %out;",
            ".reg .pred %p<2>, %never; mov.pred %never, 0; mov.u32 %t, %tid.x;",
            "ld.param.u64 %out, [out]; ld.param.u32 %n, [n]; setp.gt.u32 %p1, %t, %n;",
            *lines,
            "ret; }",
        ]
    )


def fused_by_ptxas(ptx, arch, folder):
    """The lines of the adds that became an fma, and of those that stayed an add."""
    lines = [re.sub(r"^\s*\.(loc|file)\s.*", "", line) for line in ptx.splitlines()]
    is_statement = re.compile(r"\s*\{?\s*(@|[a-z]\w*[.\s;])").match
    numbered = [f".loc 1 {n} 0\n{x}" if is_statement(x) else x for n, x in enumerate(lines, 1)]
    (folder / "k.ptx").write_text("\n".join([*numbered, '.file 1 "k"']))
    assemble = [PTXAS, "-lineinfo", f"-arch={arch}", "k.ptx", "-o", "k.cubin"]
    subprocess.run(assemble, cwd=folder, check=True)
    listing = subprocess.check_output([TOOLS / "nvdisasm", "-c", "-g", "k.cubin"], cwd=folder)
    fused, plain, line = set(), set(), 0
    for text in listing.decode().splitlines():
        if place := re.search(r"//## File .*, line (\d+)", text):
            line = int(place[1])
        elif found := re.search(r"\b[FDH](FMA|ADD)2?\b\S* (.*);", text):
            # A half-precision add may be spelled as an fma with 1, and a constant as one with RZ.
            is_fma = found[1] == "FMA" and ", 1, " not in found[2] and "RZ, RZ" not in found[2]
            (fused if is_fma else plain).add(line)
    return fused, plain


def disagreements(ptx, arch, folder):
    """Return how many adds the machine code shows, and those on which our rule differs from it."""
    fused, plain = fused_by_ptxas(ptx, arch, folder)
    adds = [
        instruction
        for function in parse(ptx).functions.values()
        for instruction in as_assembled(function, int(arch.strip("sm_a"))).body
        if instruction.opcode in ("add", "sub") and "f" in instruction.modifiers[-1]
        if (instruction.line in fused) != (instruction.line in plain)
        if not semantics_for(instruction).open_bits
    ]
    ours = {x.line for x in adds if isinstance(x, Rewritten) and len(x.operands) == 4}
    return len(adds), [x.line for x in adds if (x.line in ours) != (x.line in fused)]


def random_module(seeds, arch):
    types = [type for type in TYPES if "bf16" not in type or arch != "sm_80"]
    kernels = [random_kernel(f"k{seed}", seed, types) for seed in seeds]
    return "\n".join([".version 8.7", f".target {arch}", ".address_size 64", *kernels])
