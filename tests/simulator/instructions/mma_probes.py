"""Run each rare form of mma.sync and wgmma.sp on random registers.

    python -m tests.simulator.instructions.mma_probes

records the digests of an H100's results, which machines with no GPU then test against.
"""

import hashlib
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tiletwin.reference.base.element_types import as_dtype

RECORDING = Path(__file__).parent / "h100_mma_digests.json"
FLOATS = {"f16": "float16", "bf16": "bfloat16", "tf32": "float32", "f32": "float32"}
FLOATS |= {"e4m3": "e4m3", "e5m2": "e5m2"}
A, B, C, METADATA, D = 0, 8, 16, 24, 32  # the first register of each operand


class Form(NamedTuple):
    name: str
    types: str  # of A and B, and of C
    counts: tuple[int, int, int]  # the registers of A, B and C
    selector: int | None = None
    wgmma: tuple[int, int, bool] | None = None  # B's swizzle code, its transpose, A in registers

    def __str__(self):
        return " ".join(str(x) for x in (self.name, self.selector, self.wgmma) if x is not None)


def dense_forms():
    def shaped(ks, tail, types, small=(1, 1, 2)):
        counts = [small, (2, 1, 4), (4, 2, 4), (8, 4, 4)]
        for index, k in enumerate(ks):
            yield Form(
                f"mma.sync.aligned.m{16 if index else 8}n8k{k}.row.col{tail}", types, counts[index]
            )

    for mode in ("", ".rm"):
        yield from shaped((4, 4, 8, 16), f"{mode}.f64.f64.f64.f64", "f64 f64")
    for clamp in ("", ".satfinite"):
        yield from shaped((16,), f"{clamp}.s32.s8.u8.s32", "bits s32")
        yield from shaped((32, 32, 64), f"{clamp}.s32.s4.u4.s32", "bits s32")
    for operation in ("and", "xor"):
        yield from shaped((128, 128, 256), f".s32.b1.b1.s32.{operation}.popc", "bits s32")
    for layout in ("row.col", "col.row"):
        for c, count in (("f32", 8), ("f16", 4)):
            name = f"mma.sync.aligned.m8n8k4.{layout}.{c}.f16.f16.{c}"
            yield Form(name, f"f16 {c}", (2, 2, count))


def sparse_forms():
    for a, c, k, selectors in [
        *(("f16", "f32", 16, 4), ("f16", "f16", 16, 4), ("bf16", "f32", 16, 4)),
        *(
            ("tf32", "f32", 8, 4),
            ("s8", "s32", 32, 2),
            ("s4", "s32", 64, 2),
            ("e4m3", "f32", 32, 2),
        ),
    ]:
        count, types = 2 if c == "f16" else 4, f"{a} {c}"
        for depth in (2,) if a == "e4m3" else (1, 2):
            name = (
                f"mma.sp::ordered_metadata.sync.aligned.m16n8k{depth * k}.row.col.{c}.{a}.{a}.{c}"
            )
            yield Form(name, types, (2 * depth, 2 * depth, count), selectors // depth - 1)
        name = f"wgmma.mma_async.sp.sync.aligned.m64n16k{2 * k}.{c}.{a}.{a}"
        layouts = [(0, 0, True), (1, 0, False), (2, 0, True), (3, 0, False)]
        layouts += [(code, 1, True) for code in range(4) if a == "bf16"]
        for layout in layouts if a != "s4" else ():
            yield Form(name, types, (4, 4, 2 * count), selectors // 2 - 1, layout)
    yield Form("mma.sp.sync.aligned.m16n8k32.row.col.f32.f16.f16.f32", "f16 f32", (4, 4, 4), 0)


FORMS = [*dense_forms(), *sparse_forms()]


def words(rng, type, count):
    """[thread, count] registers. Sums of integers start near the end of int32's range."""
    shape = (128, count)
    if type == "s32":
        return 2**31 + rng.randint(-600, 600, shape)
    if type == "f64":
        x = np.ldexp(rng.uniform(-2, 2, shape), rng.randint(-6, 6, shape)).view(np.uint64)
        odd = np.array([0x7FF << 52, 0x7FF8 << 48 | 0x123, 0xFFF << 52 | 0x456, 0, 5], np.uint64)
        x[96:] = np.where(rng.rand(32, count) < 0.05, rng.choice(odd, (32, count)), x[96:])
        return x
    if type not in FLOATS:
        return rng.randint(0, 2**32, shape, np.uint64)
    dtype = as_dtype(FLOATS[type], "the type")
    shape = (128, count * 4 // dtype.itemsize)
    x = np.ldexp(rng.uniform(-2, 2, shape), rng.randint(-5, 4, shape))
    return x.astype(np.float32).astype(dtype).view(np.uint32)


def operands(form):
    rng, (a_type, c_type) = np.random.RandomState(0), form.types.split()
    registers = np.zeros((128, 32), np.uint64)
    registers[:, A:C] = words(rng, a_type, C - A)
    registers[:, C:METADATA] = words(rng, c_type, METADATA - C)
    codes = [4, 14] if a_type == "tf32" else [4, 8, 9, 12, 13, 14]
    codes += [1, 2, 3, 6, 7, 11] if form.name.startswith("mma.sp.") else []
    registers[:, METADATA] = (rng.choice(codes, (128, 8)) << 4 * np.arange(8)).sum(axis=1)
    return registers


def listed(first, count):
    return "{" + ", ".join(f"r{first + i}" for i in range(count)) + "}"


def statements(form):
    a, b, c = (listed(first, count) for first, count in zip((A, B, C), form.counts, strict=True))
    sparse = "" if form.selector is None else f", r{METADATA}, {form.selector}"
    if form.wgmma is None:
        return f"{form.name} {listed(D, form.counts[2])}, {a}, {b}, {c}{sparse};", D
    swizzle, transposed, in_registers = form.wgmma
    a_type = form.types.split()[0]
    flags = [] if a_type == "s8" else [1, -1]
    flags += ([] if in_registers else [0]) + [transposed] if "16" in a_type else []
    tail = ", ".join(map(str, [1, *flags]))
    stores = [f"st.shared.v4.b32 [at + {2048 * i}], {listed(4 * i, 4)};" for i in range(4)]
    return (
        f"""mov.u32 start, tiles; mad.lo.u32 at, thread, 16, start; {" ".join(stores)}
        fence.proxy.async; bar.sync 0;
        shr.u32 start, start, 4; cvt.u64.u32 a, start;
        add.u64 b, a, {128 | 16 << 16 | 64 << 32 | swizzle << 62};
        add.u64 a, a, {8 << 16 | 16 << 32};
        wgmma.fence.sync.aligned;
        {form.name} {c}, {a if in_registers else "a"}, b{sparse}, {tail};
        wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;""",
        C,
    )


def kernel(form):
    type, (body, first) = "b64" if "f64" in form.types else "b32", statements(form)
    return f""".version 8.7
        .target sm_90a
        .address_size 64
        .visible .entry k(.param .u64 inputs, .param .u64 outputs) {{
        .reg .{type} r<40>; .reg .b32 thread, start, at; .reg .b64 x, y, a, b;
        .shared .align 1024 .b8 tiles[8192];
        mov.u32 thread, %tid.x; ld.param.u64 x, [inputs]; ld.param.u64 y, [outputs];
        mad.wide.u32 x, thread, 256, x; mad.wide.u32 y, thread, 64, y;
        {" ".join(f"ld.{type} r{i}, [x + {8 * i}];" for i in range(METADATA + 1))}
        {body}
        {" ".join(f"st.{type} [y + {8 * i}], r{first + i};" for i in range(form.counts[2]))} }}"""


def results(side, form, **options):
    outputs = np.zeros((128, 8), np.uint64)
    side.launch(kernel(form), "k", grid=1, block=128, args=[operands(form), outputs], **options)
    return outputs


def digest(side, form, **options):
    return hashlib.sha256(results(side, form, **options).tobytes()).hexdigest()[:12]


if __name__ == "__main__":
    from tiletwin import hw

    digests = {str(form): digest(hw, form) for form in FORMS}
    RECORDING.write_text(json.dumps(digests, indent=0) + "\n")
