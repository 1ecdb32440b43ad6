"""One thread's stream of work for the tensor core, with `tcgen05.cp` and `tcgen05.commit`.

The work completes late, but in the order of issue. Nobody can wait for it directly: a commit joins
the stream, and arrives on an mbarrier once all before it is done.
"""

from collections.abc import Callable
from dataclasses import dataclass

from tiletwin.reference.base.element_types import Array
from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.reference.kernels.blackwell.tensor_memory import LANES, copied_rows
from tiletwin.reference.layouts.descriptors import MatrixDescriptor
from tiletwin.reference.layouts.narrow import unpack_chunks
from tiletwin.reference.layouts.swizzle import CHUNK_BYTES
from tiletwin.simulator.core.accesses import Site
from tiletwin.simulator.core.doubts import Doubt
from tiletwin.simulator.core.findings import Trap
from tiletwin.simulator.core.lanes import Lanes
from tiletwin.simulator.core.tensor_accesses import (
    COPY,
    TensorAccess,
)
from tiletwin.simulator.instructions.blackwell.ordering import Fences
from tiletwin.simulator.instructions.blackwell.tensor_memory import (
    TensorMemory,
    columns_from,
    ctas_of_group,
    split_address,
    take_cta_group,
)
from tiletwin.simulator.instructions.bulk_copies import ctas_in_mask
from tiletwin.simulator.instructions.decoder import Decoder, instruction
from tiletwin.simulator.machine.addressing import find_shared
from tiletwin.simulator.machine.cta import Cta
from tiletwin.simulator.machine.mbarrier import find_barrier
from tiletwin.simulator.machine.scheduler import AsyncOperation
from tiletwin.simulator.machine.warp import Action, Warp, WarpAccess

COMMIT_ADVICE = "Follow an MMA or a copy with tcgen05.commit, and wait on that mbarrier."


@dataclass(frozen=True)
class TensorCoreWork:
    """One instruction of a stream as it runs. It follows only what its thread knew at the issue."""

    ctas: list[Cta]
    shared: WarpAccess
    tensor: TensorAccess


class _Streams:
    def __init__(self, warp: Warp) -> None:
        self.latest: dict[int, AsyncOperation] = {}  # by lane


def issue(
    warp: Warp,
    lane: Lanes,
    group: int,
    site: Site,
    offset: int,
    effect: Callable[[TensorCoreWork], None],
) -> None:
    """Add an instruction to the stream of one lane. A trace names it by a shared `offset`."""
    ctas, streams = ctas_of_group(warp, group), warp.state(_Streams).latest
    agent = warp.cta.cluster.agent(("tcgen05", warp.cta.rank, warp.index, lane.first))
    known = warp.clocks.release(lane)
    fenced = warp.state(Fences).known

    def run() -> None:
        shared = warp.async_access(site, agent, known)
        effect(
            TensorCoreWork(
                ctas, shared, TensorAccess(site, warp, agent, shared.tick, known, fenced)
            )
        )

    subject, earlier = warp.cta.shared.stage_name(offset), streams.get(lane.first)
    streams[lane.first] = warp.machine.issue(warp, site, subject, run, earlier)


def decode_descriptor(word: int) -> MatrixDescriptor:
    try:
        return MatrixDescriptor.decode(word, "tcgen05")
    except InvalidValueError as error:
        raise Trap("descriptor", str(error)) from None


@instruction("tcgen05.cp", batched=True)
def copy(d: Decoder) -> Action:
    """Each CTA of a pair copies from its own shared memory, which is inferred."""
    group = take_cta_group(d)
    shape = d.require("128x256b", "128x128b", "64x128b", "32x128b")
    rows, row_bits = map(int, shape.removesuffix("b").split("x"))
    multicasts = {64: ("warpx2::02_13", "warpx2::01_23"), 32: ("warpx4",)}
    source_rows = copied_rows(None if rows == LANES else d.require(*multicasts[rows]))
    element_bits = int(d.require("b4x16_p64", "b6x16_p32")[1]) if d.take("b8x16") else 8
    target, source = d.operands(2)
    pointer, descriptor = d.pointer(target, "tensor"), d.source(source, "b64")
    site = d.site(
        COPY, asynchronous=True, async_proxy=True, follows_values=True, advice=COMMIT_ADVICE
    )

    def run_one(warp: Warp, lane: Lanes) -> None:
        _, column = split_address(pointer.scalar(warp, lane))
        addresses = decode_descriptor(warp.scalar(descriptor, lane)).addresses(rows, 1)
        chunks = addresses[:, : row_bits // 8 : CHUNK_BYTES].reshape(-1)
        region = columns_from(column, row_bits // 32)

        def cells_of(cta: Cta, access: WarpAccess) -> Array:
            data = cta.shared.read(chunks, CHUNK_BYTES, access)
            if element_bits < 8:  # FP4 sits in the middle of its byte, as FP6's top four bits
                data = unpack_chunks(data, element_bits) << 6 - element_bits
            return data.reshape(*data.shape[:-2], rows, -1).view("u4")[..., source_rows, :]

        def effect(work: TensorCoreWork) -> None:
            for cta in work.ctas:
                memory, index = cta.state(TensorMemory), (slice(None), region.columns)
                cells, origin = cells_of(cta, work.shared), work.shared.undefined
                memory.write(region, work.tensor)
                memory.poke(index, region.columns, cells)
                masks = origin and Doubt(cells_of(cta, work.shared.for_masks(origin)), origin)
                memory.put_doubt(index, masks)

        issue(warp, lane, group, site, int(chunks[0]), effect)

    return for_each_lane(run_one)


@instruction("tcgen05.commit")
def commit(d: Decoder) -> Action:
    group = take_cta_group(d)
    d.require("mbarrier::arrive::one")
    space, is_multicast = d.take_space(), d.take("multicast::cluster") is not None
    d.require("b64")
    barrier, *mask = d.operands(1 + is_multicast)
    pointer, masks = d.pointer(barrier, space), d.source_list(mask, "b16")
    site = d.site("tcgen05.commit", asynchronous=True)

    def run_one(warp: Warp, lane: Lanes) -> None:
        # Triton passes a shared address where the manual wants a generic one. The low half of
        # either is the shared address.
        owner, offset = find_shared(warp, pointer.scalar(warp, lane) % 2**32)
        targets = ctas_in_mask(warp, warp.scalar(masks[0], lane)) if masks else [owner]

        def effect(work: TensorCoreWork) -> None:
            done = work.tensor
            clock = done.known.after(done.agent, done.tick)
            for cta in targets:
                find_barrier(cta, offset, work.shared).arrive(work.shared, clock)

        issue(warp, lane, group, site, offset, effect)

    return for_each_lane(run_one)


def for_each_lane(run_one: Callable[[Warp, Lanes], None]) -> Action:
    """One thread issues the whole operation, so a warp that elects nobody issues it 32 times."""

    def run(warp: Warp, lanes: Lanes) -> None:
        for lane in lanes.each():
            run_one(warp, lane)

    return run
