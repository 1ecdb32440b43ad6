"""Valid PTX that the simulator does not model, so that it is refused by its real name."""

from tiletwin.simulator.ptx.syntax import Instruction, Symbol

_VIDEO = " ".join(
    [
        *(f"v{name}{n}" for name in ("add", "sub", "min", "max", "set") for n in ("", 2, 4)),
        "vavrg2 vavrg4 vabsdiff vshl vshr vmad",
    ]
)
# What each feature is called, the opcodes that have it, and the modifiers that mark it, if any.
FEATURES = (
    ("memory that several GPUs share", "multimem fabric", ""),
    ("textures", "tex tld4 txq istypep", ""),
    ("surfaces", "suld sust sured suq", ""),
    ("most video instructions", _VIDEO, ""),
    ("a stack that grows at run time", "alloca stacksave stackrestore", ""),
    ("a debugger's breakpoints", "brkpt", ""),
    ("discarding cache lines", "discard", ""),
    ("TMA's im2col mode", "cp", "im2col im2col::w im2col::w::128 im2col_no_offs"),
    ("asynchronous stores to global memory", "st.async red.async", "release"),
    ("a bulk copy's byte mask", "cp", "cp_mask"),
    ("stochastic rounding", "cvt", "rs"),
    ("an fma that treats TMA's NaN fill as zero", "fma", "oob"),
    ("wmma on float64, 4-bit or 1-bit elements", "wmma", "f64 s4 u4 b1 m8n8k4 m8n8k32 m8n8k128"),
    ("wgmma on 1-bit elements", "wgmma", "b1"),
    ("weight-stationary tcgen05.mma", "tcgen05", "ws"),
    ("sparse tcgen05.mma", "tcgen05", "sp"),
    ("shifting tensor memory", "tcgen05", "shift ashift"),
    ("a load from tensor memory that reduces", "tcgen05", "red"),
)
# The same for functions that the CUDA runtime defines, by a part of their names.
FUNCTIONS = {
    "launches from a kernel": ("LaunchDevice", "GetParameterBuffer", "cudaCDP", "cudaGraphLaunch"),
}

_MARKS: dict[str, list[tuple[str, frozenset[str]]]] = {}
for _feature, _opcodes, _modifiers in FEATURES:
    for _opcode in _opcodes.split():
        _MARKS.setdefault(_opcode, []).append((_feature, frozenset(_modifiers.split())))


def refusal(instruction: Instruction) -> str | None:
    """Why an instruction cannot run, to follow its name, if it is one of these."""
    feature = _feature_of(instruction)
    return feature and f"is valid PTX, but the simulator does not model {feature}."


def _feature_of(instruction: Instruction) -> str | None:
    for opcode in (instruction.opcode, ".".join((instruction.opcode, *instruction.modifiers[:1]))):
        for feature, modifiers in _MARKS.get(opcode, ()):
            if not modifiers or not modifiers.isdisjoint(instruction.modifiers):
                return feature
    callee = instruction.operands[1:2] if instruction.opcode == "call" else ()
    if callee and isinstance(callee[0], Symbol):
        name = callee[0].name
        for feature, parts in FUNCTIONS.items():
            if name.lstrip("_").startswith("cuda") and any(part in name for part in parts):
                return feature
    return None
