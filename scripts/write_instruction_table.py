"""Write docs/instructions.md from the simulator's own tables.

python -m scripts.write_instruction_table
"""

from collections import defaultdict
from pathlib import Path

from tiletwin.simulator import alu
from tiletwin.simulator.alu.forms import SYNTAXES
from tiletwin.simulator.instructions.control import BUILTINS
from tiletwin.simulator.instructions.decoder import HANDLERS
from tiletwin.simulator.ptx.refusals import FEATURES, FUNCTIONS

PAGE = Path(__file__).parents[1] / "docs" / "instructions.md"

INTRODUCTION = """\
# Instructions that the simulator runs

These are the instructions of PTX, NVIDIA's assembly language; see also the [glossary](glossary.md).
`python -m scripts.write_instruction_table` writes this page from the simulator's tables, and a test
keeps it current. Any other instruction or modifier is refused before the run, by name and line.
[The last section](#what-is-refused-by-name) lists the features that are left out.

## Memory, synchronisation, control and tensor cores

Each module spells out the modifiers that its instructions take.
"""
LANEWISE = """\
## Lane-wise instructions

`a|b` is a choice and `[a]` is optional, so `add|sub [sat] s32` covers `sub.sat.s32`. A form that an
H100 runs gave that GPU's bits on 4,096 hostile inputs, NaNs and subnormals included.
`tests/simulator/alu/test_hardware.py` repeats the comparison, against the recording or a live GPU.
The forms that need Blackwell follow the PTX manual, and have not met the hardware.

[Your kernel's bits](bits.md) covers the approximate forms, and what the assembler fuses.
"""


def _link(module: str) -> str:
    path = module.removeprefix("tiletwin.").replace(".", "/") + ".py"
    return f"[{path.removeprefix('simulator/')}](../{path})"


def _machine_table() -> list[str]:
    families = defaultdict(list)
    for name, handler in HANDLERS.items():
        if name not in alu.OPCODES:
            families[handler.__module__].append(name)
    for name, builtin in BUILTINS.items():
        families[builtin.__module__].append(f"call {name}")
    rows = [
        f"| {_link(module)} | {', '.join(f'`{name}`' for name in sorted(families[module]))} |"
        for module in sorted(families, key=lambda module: ("blackwell" in module, module))
    ]
    return ["| Module | Instructions |", "|---|---|", *rows, ""]


def _lanewise_lists() -> list[str]:
    families = defaultdict(list)
    for syntax, builder in SYNTAXES.items():
        families[builder.__module__].append(syntax)
    return [
        line
        for module in sorted(families)
        for line in (f"### {_link(module)}", "", "```text", *families[module], "```", "")
    ]


def _refusals() -> list[str]:
    def listed(words: str, prefix: str = "") -> str:
        return ", ".join(f"`{prefix}{word}`" for word in words.split())

    rows = [f"| {name} | {listed(ops)} | {listed(marks, '.')} |" for name, ops, marks in FEATURES]
    rows += [f"| {name} | `call` | |" for name in FUNCTIONS]
    head = ["## What is refused by name", "", "| Feature | Instructions | With |", "|---|---|---|"]
    return [*head, *rows, ""]


def page() -> str:
    return "\n".join([INTRODUCTION, *_machine_table(), LANEWISE, *_lanewise_lists(), *_refusals()])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
