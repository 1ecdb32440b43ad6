"""Drawings of ideas, for the lessons. Pictures of real data are in `tiletwin.pictures`."""

from matplotlib.axes import Axes

from tiletwin.pictures import Picture, canvas
from tiletwin.pictures.canvas import BLUE, GREEN, ORANGE, PALE, SKY, YELLOW, box, outline


def _sheet(width: float, height: float) -> tuple[Picture, Axes]:
    """A page on which y runs downwards, as a matrix's rows do."""
    picture = canvas.new_picture(canvas.WIDTH * height / width)
    (axes,) = canvas.panels(picture)
    axes.set(xlim=(0, width), ylim=(height, 0), aspect="equal")
    axes.axis("off")
    return picture, axes


def _label(axes: Axes, x: float, y: float, text: str) -> None:
    axes.text(x, y, text, ha="center", va="center", fontsize=9)


def _arrow(axes: Axes, start: tuple[float, float], end: tuple[float, float]) -> None:
    axes.annotate("", end, start, arrowprops={"arrowstyle": "->", "linewidth": 1.5})


def hierarchy() -> Picture:
    """An H100's SMs, CTAs and warps, and the memory that each can reach."""
    picture, axes = _sheet(36, 16)
    for left, name in ((0, "SM 0"), (19, "SM 131")):
        box(axes, (left, 0), (17, 10), PALE)
        _label(axes, left + 8.5, 0.8, name)
        for x in (left + 0.5, left + 8.75):
            box(axes, (x, 1.5), (7.75, 6.3), "white")
            _label(axes, x + 3.9, 2.1, "a thread block (CTA)")
            for y in (2.8, 4.3):
                box(axes, (x + 0.3, y), (7.15, 1.3), SKY, "warp: 32 threads' registers", fontsize=8)
            box(axes, (x + 0.3, 6), (7.15, 1.5), ORANGE, "shared memory, 25 cycles", fontsize=8)
        box(axes, (left + 0.5, 8.2), (16, 1.4), YELLOW, "L1 cache, 35 cycles")
        _arrow(axes, (left + 8.5, 11.2), (left + 8.5, 10))
    _label(axes, 18, 5, "...")
    box(axes, (0, 11.2), (36, 1.8), GREEN, "L2 cache: 50 MB, 290 cycles")
    box(axes, (0, 13.4), (36, 2.6), BLUE, "global memory (DRAM): 80 GB, 700 cycles, 3 TB a second")
    return picture


def tiling() -> Picture:
    """The strips of A and B that one tile of C needs, cut into steps along K."""
    picture, axes = _sheet(36, 12)
    for left, name in ((1, "A, M × K"), (13, "B, K × N"), (26, "C, M × N")):
        box(axes, (left, 1.5), (9, 9), PALE)
        _label(axes, left + 4.5, 0.7, name)
    for step in range(3):
        box(axes, (1 + 3 * step, 4.5), (3, 3), ORANGE if step == 0 else YELLOW, f"step {step}")
        box(axes, (19, 1.5 + 3 * step), (3, 3), BLUE if step == 0 else SKY, f"step {step}")
    box(axes, (32, 4.5), (3, 3), GREEN, "one CTA's\ntile")
    _label(axes, 11.5, 6, "×")
    _label(axes, 24, 6, "=")
    _label(
        axes, 18, 11.4, "Each step loads a tile of A and one of B, and adds their product to C's."
    )
    return picture


def tma_box() -> Picture:
    """A box of a matrix, and the dense tile in which it lands."""
    picture, axes = _sheet(36, 12)
    box(axes, (1, 1.5), (16, 9), PALE)
    _label(axes, 9, 0.7, "a matrix in global memory, which the tensor map describes")
    box(axes, (11, 4.5), (6, 4), ORANGE, "the box")
    for left in (17, 32):
        box(axes, (left, 4.5), (2, 4), "white", "0", edgecolor="grey")
    outline(axes, (11, 4.5), (8, 4))
    _label(axes, 8, 3.8, "corner (column, row)")
    _label(
        axes, 18, 11.4, "What hangs over an edge arrives as zeros. The mbarrier counts those too."
    )
    box(axes, (26, 4.5), (6, 4), ORANGE, "rows packed,\nthen swizzled")
    outline(axes, (26, 4.5), (8, 4))
    _label(axes, 30, 3.5, "a tile in shared memory")
    _arrow(axes, (19.5, 6.5), (25.5, 6.5))
    _label(axes, 22.5, 5.6, "one instruction")
    box(axes, (26, 9), (8, 1.3), GREEN, "mbarrier: bytes landed")
    return picture


def descriptor() -> Picture:
    """How a descriptor's fields walk a K-major tile with the 128-byte swizzle."""
    picture, axes = _sheet(36, 12)
    fields = ("start address", "stride: 1024 bytes", "swizzle: 128 bytes")
    _label(axes, 5, 0.7, "the descriptor, 64 bits")
    for index, (field, colour) in enumerate(zip(fields, (ORANGE, GREEN, SKY), strict=True)):
        box(axes, (1, 1.5 + 3 * index), (8, 2), colour, field)
    _label(axes, 26, 0.7, "a tile in shared memory: rows of 128 bytes")
    for group in range(4):
        top = 1.5 + 2.25 * group
        box(axes, (16, top), (5, 2.25), ORANGE, f"rows {8 * group} to {8 * group + 7}")
        box(axes, (21, top), (15, 2.25), PALE)
    _arrow(axes, (9, 2.2), (16, 1.6))
    _arrow(axes, (15.3, 1.9), (15.3, 3.8))
    _arrow(axes, (9, 5.2), (15, 3.2))
    _label(
        axes, 18, 11.4, "One wgmma reads 32 bytes of each row. For the next, add 32 to the start."
    )
    return picture
