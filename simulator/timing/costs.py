"""What each instruction costs: its unit, its issue slots and its latency.

An SM has four warp schedulers. Each issues one instruction a cycle, and has its own arithmetic
pipes and tensor core. The units from `Unit.L1` on serve the whole SM.
"""

import re
from dataclasses import dataclass, replace
from enum import IntEnum

from tiletwin.simulator.alu.forms import Rewritten
from tiletwin.simulator.ptx.syntax import TYPE_BITS, Constant, Instruction, Special, Vector
from tiletwin.simulator.timing.hardware import Hardware

SCHEDULERS = 4
WAVEFRONT_BYTES = 128
PORT_BYTES = 64  # for each cycle, between an SM and L2

# From FlashGPU-Sim's model of the H100, and Luo et al. (arXiv 2501.12084).
_TENSOR_TAIL = 65  # from the end of an asynchronous product's work to its result
_TMA_EXTRA_LATENCY = 170  # over that of a load
_TMA_ISSUE_CYCLES = 32

_GLOBAL_CYCLES = 1.25  # fitted: a global access that hits in L1, against a shared one
_BRANCH_CYCLES = 12  # what a turn of a loop adds in the microbenchmarks of latency


class Unit(IntEnum):
    ISSUE = 0
    FMA = 1
    IMAD = 2
    ALU = 3
    FP64 = 4
    XU = 5  # special functions and conversions
    TENSOR = 6
    L1 = 7  # its data path also serves shared memory and shuffles
    TMA = 8
    PORT = 9  # between the SM and L2
    L2 = 10
    DRAM = 11
    ATOMIC = 12  # in L2


class Stream(IntEnum):
    """Asynchronous work, which completes in order and is awaited in groups."""

    NONE = 0
    CP_ASYNC = 1
    BULK_STORE = 2
    TENSOR = 3


@dataclass(frozen=True)
class Cost:
    unit: Unit = Unit.ISSUE
    cycles: float = 0  # on that unit. A memory access takes as many as its wavefronts, if more
    latency: float = 0
    slots: float = 1  # of issue: the machine instructions that it becomes
    flops: float = 0  # for each thread
    stream: Stream = Stream.NONE
    depth: float = 0  # of a product: how many of its values take the time of one 16-bit value
    stall: str = "wait"  # Nsight Compute's name for waiting on it


FREE = Cost(slots=0)

# Instructions that become a sequence: (the kind of its main part, how many of that, issue slots).
_SEQUENCES = {
    r"(div|rem)\.[su]64": ("xu", 3, 40),
    r"(div|rem)\.[su]": ("xu", 3, 20),
    r"(div|rcp|sqrt|rsqrt)\..*f64": ("fp64", 9, 16),
    r"(div|rcp|sqrt)\.r[nzmp]": ("xu", 1, 11),
    r"div\.": ("xu", 1, 5),
    r"(sin|cos)\.": ("xu", 1, 2),
    r"(ex2|tanh)\..*16x2": ("xu", 2, 3),
    r"tanh\.|(ex2|lg2|rcp|sqrt|rsqrt)\..*(ftz|16$)": ("xu", 1, 1),
    r"(ex2|lg2|rcp|sqrt|rsqrt)\.": ("xu", 1, 4),  # scaled, for the sake of subnormals
    r"(popc|clz|bfind|brev)\..*64$": ("xu", 2, 3),
    r"(popc|clz|bfind|brev)\.": ("xu", 1, 1),
    r"cvt\.(.*\.)?(f64|f32\.[su](8|16|64)|[su]\d+\.b?f)": ("xu", 1, 1),
    r"cvt\.f32\.f16$": ("fp16", 1, 1),  # an add of zero
    r"(mul|mad)\.(lo|hi)\.[su]64": ("imad", 3, 4),
    r"(mul|mad|dp\da|mul24|mad24)\.(.*\.)?[su]\d+$": ("imad", 1, 1),
    r".*\.f64$": ("fp64", 1, 1),
    r"(add|sub|mul|fma|mad)\..*f32x2$": ("fma32", 2, 2),
    r"(add|sub|mul|fma|mad)\..*f32$": ("fma32", 1, 1),
    r"(add|sub|mul|fma)\..*f16": ("fp16", 1, 1),
    r"(add|sub|shl|neg)\..*64$": ("fma32", 2, 2),  # the assembler shares these out between
    r"(add|sub|shl|neg)c?\.": ("fma32", 1, 1),  # the ALU and the FMA pipe
    r".*\.[bsu]64$": ("alu", 2, 2),
    r"": ("alu", 1, 1),
}
_PIPES = {"fma32": Unit.FMA, "fp16": Unit.FMA, "imad": Unit.IMAD, "alu": Unit.ALU}
_PIPES |= {"fp64": Unit.FP64, "xu": Unit.XU}
# A copy, or an operand that the hardware takes as it is.
_FREE = re.compile(r"mov\.|cvta\.|st\.param|cvt\.[su]\d+\.[su]\d+$|(neg|abs)\..*f\d")
_FLOPS = {"add": 1, "sub": 1, "mul": 1, "fma": 2, "mad": 2}
_OPERAND_TYPE = re.compile(r"b?f16|tf32|f64|e\dm\d|[su][48]|b1")


def cost_of(instruction: Instruction, hardware: Hardware, is_arithmetic: bool) -> Cost:
    name, rates, latencies = instruction.name, hardware.rates, hardware.latencies

    def is_(*prefixes: str) -> bool:
        return name.startswith(prefixes)

    if is_("mov") and isinstance(instruction.operands[1], Special):
        return Cost(latency=latencies["shared"], stall="short scoreboard")
    if _FREE.match(name):
        return FREE
    if is_arithmetic:
        return _arithmetic(instruction, hardware)
    if is_("mma", "wmma.mma", "wgmma.mma_async"):
        return _product(instruction, hardware)
    if is_("wgmma.commit", "wgmma.wait", "tcgen05.commit"):
        return Cost(stream=Stream.TENSOR, stall="GMMA")
    if is_("tcgen05.mma"):  # its size is in a register: see `tcgen05_work`
        return Cost(
            Unit.TENSOR,
            0,
            _TENSOR_TAIL,
            stream=Stream.TENSOR,
            depth=_tcgen05_k(instruction) / 16,
            stall="GMMA",
        )
    if is_("cp.async.bulk.commit", "cp.async.bulk.wait"):
        return Cost(stream=Stream.BULK_STORE, stall="long scoreboard")
    if is_("cp.async.bulk", "cp.reduce.async.bulk"):
        stream = Stream.BULK_STORE if "bulk_group" in name else Stream.NONE
        return Cost(Unit.TMA, _TMA_ISSUE_CYCLES, _TMA_EXTRA_LATENCY, 4, stream=stream)
    if is_("cp.async.commit", "cp.async.wait", "cp.async.mbarrier"):
        return Cost(stream=Stream.CP_ASYNC, stall="long scoreboard")
    if is_("cp.async"):
        return Cost(Unit.L1, rates["shared"], latencies["l1"], stream=Stream.CP_ASYNC)
    if is_("bra", "brx", "call"):
        return Cost(latency=_BRANCH_CYCLES, stall="branch resolving")
    if is_("bar.warp", "ret"):
        return Cost()
    if is_("bar"):
        is_wide = "cluster" in name
        return Cost(latency=latencies["l2" if is_wide else "barrier"], stall="barrier")
    if is_("mbarrier"):
        return Cost(Unit.L1, rates["shared"], latencies["shared"], stall="mbarrier")
    if is_("shfl", "match", "redux", "movmatrix"):
        return Cost(Unit.L1, rates["shuffle"], latencies["shuffle"], stall="short scoreboard")
    if is_("ld.const", "ld.param"):  # mostly an operand of the instruction that uses it
        return Cost(latency=latencies["fma32"], slots=0.5)
    if is_("ld", "st", "atom", "red", "wmma", "tcgen05.ld", "tcgen05.st"):
        if "shared" in name or is_("tcgen05", "ldmatrix", "stmatrix"):
            return Cost(Unit.L1, rates["shared"], latencies["shared"], stall="short scoreboard")
        return Cost(
            Unit.L1, _GLOBAL_CYCLES * rates["shared"], latencies["l1"], stall="long scoreboard"
        )
    if is_("membar.gl", "membar.sys") or re.match(r"fence\.(sc\.|acq_rel\.)?(gpu|sys)", name):
        return Cost(slots=3, latency=2 * latencies["l2"], stall="membar")
    return Cost(latency=latencies["alu"])


def _arithmetic(instruction: Instruction, hardware: Hardware) -> Cost:
    name = instruction.name
    kind, count, slots = next(x for form, x in _SEQUENCES.items() if re.match(form, name))
    if instruction.opcode in ("div", "rem") and isinstance(instruction.operands[-1], Constant):
        kind, count, slots = ("fma32" if ".f" in name else "imad"), 1, min(slots, 4)
    is_float = re.search(r"f\d+(x2)?$", name) is not None
    flops = _FLOPS.get(instruction.opcode, 0) * is_float * (1 + name.endswith("x2"))
    if isinstance(instruction, Rewritten) and isinstance(instruction.operands[0], Vector):
        return replace(FREE, flops=flops)  # a multiply that has been fused into its adds
    # About half of a sequence's instructions wait for the one before.
    latency = hardware.latencies[kind] + (slots - 1) * hardware.latencies["alu"] / 2
    stall = "short scoreboard" if kind == "xu" else "wait"
    return Cost(_PIPES[kind], count * hardware.rates[kind], latency, slots, flops, stall=stall)


def _product(instruction: Instruction, hardware: Hardware) -> Cost:
    shape = re.search(r"m(\d+)n(\d+)k(\d+)", instruction.name)
    assert shape
    m, n, k = map(int, shape.groups())
    # The accumulator's type comes first, and wmma leaves float16 operands unnamed.
    types = [x for x in instruction.modifiers if _OPERAND_TYPE.fullmatch(x)] or ["f16"]
    bits = TYPE_BITS.get(types[-1], {"e2m1": 4, "s4": 4, "u4": 4, "b1": 1}.get(types[-1], 8))
    slowdown = bits / 16 * (4 if bits == 64 else 1) / (2 if ".sp" in instruction.name else 1)
    if instruction.opcode == "wgmma":
        flops = 2 * m * n * k / SCHEDULERS  # a warp's share
        cycles = flops * slowdown / (hardware.tensor_flops / SCHEDULERS)
        return Cost(
            Unit.TENSOR, cycles, _TENSOR_TAIL, 2, flops / 32, Stream.TENSOR, 1 / slowdown, "GMMA"
        )
    size = m * n * k * slowdown / (16 * 8 * 16)  # against the m16n8k16 that was measured
    cost = Cost(Unit.TENSOR, size * hardware.rates["mma"], hardware.latencies["mma"])
    return replace(cost, slots=max(size, 1), flops=2 * m * n * k / 32, depth=1 / slowdown)


def wgmma_wavefronts(instruction: Instruction) -> float:
    """One warp's share of the operands that a wgmma reads from shared memory, 32 bytes a row."""
    shape = re.search(r"m64n(\d+)", instruction.name)
    assert shape
    rows = int(shape[1]) + (0 if isinstance(instruction.operands[1], Vector) else 64)
    return rows * 32 / WAVEFRONT_BYTES / SCHEDULERS


def tcgen05_work(instruction: Instruction, descriptor: int) -> tuple[float, float]:
    """A tcgen05.mma's FLOPs, and as many 16-bit ones as would take each of its SMs as long."""
    m, n = (descriptor >> 24 & 31) << 4, (descriptor >> 17 & 63) << 3
    sms = 2 if "cta_group::2" in instruction.modifiers else 1
    return 2 * m * n * _tcgen05_k(instruction), 2 * max(m // sms, 128) * n * 16


def _tcgen05_k(instruction: Instruction) -> int:
    kind = next(x for x in instruction.modifiers if x.startswith("kind::"))
    return {"kind::f16": 16, "kind::tf32": 8, "kind::mxf4": 64, "kind::mxf4nvf4": 64}.get(kind, 32)
