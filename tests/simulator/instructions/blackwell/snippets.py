"""Run a few lines of PTX between an allocation of tensor memory and a dump of it."""

import numpy as np

from tiletwin import simulator

SHARED_BYTES = 8192
COLUMNS = 32

_ALL_CELLS = "{" + ", ".join(f"%c{i}" for i in range(COLUMNS)) + "}"
_HAND_OVER = "tcgen05.fence::before_thread_sync; bar.sync 0; tcgen05.fence::after_thread_sync;"
_COMMIT = "tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [barrier];"


def _vectors(instruction):
    registers = [", ".join(f"%c{i + j}" for j in range(4)) for i in range(0, COLUMNS, 4)]
    return "\n".join(instruction.format(f"{{{four}}}", 16 * i) for i, four in enumerate(registers))


# Thread t owns lane t. A snippet finds its cells in %c0 to %c31, and in tensor memory at %mine.
_KERNEL = f"""
.version 9.0
.target sm_100a
.address_size 64
.extern .shared .align 1024 .b8 tiles[];
.entry snippet(.param .u64 cells, .param .u64 bytes) {{
  .reg .b32 %c<32>, %r<32>, %thread, %tmem, %mine, %tile;
  .reg .b64 %row, %source, %a, %b;
  .reg .pred %warp0, %first, %p;
  .shared .align 8 .b64 barrier;
  .shared .align 4 .b32 slot;
  mov.u32 %thread, %tid.x;
  setp.lt.u32 %warp0, %thread, 32;
  setp.eq.u32 %first, %thread, 0;
  ld.param.u64 %row, [cells];
  mad.wide.u32 %row, %thread, {4 * COLUMNS}, %row;
  ld.param.u64 %source, [bytes];
  mad.wide.u32 %source, %thread, 64, %source;
  mov.u32 %tile, tiles;
  mad.lo.u32 %r31, %thread, 64, %tile;
  {
    "".join(
        f"ld.global.v2.u64 {{%a, %b}}, [%source+{i}]; st.shared.v2.u64 [%r31+{i}], {{%a, %b}};"
        for i in range(0, 64, 16)
    )
}
  @%first mbarrier.init.shared.b64 [barrier], 1;
  fence.proxy.async;
  @%warp0 tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [slot], {COLUMNS};
  bar.sync 0;
  ld.shared.b32 %tmem, [slot];
  and.b32 %mine, %thread, 96;
  mad.lo.u32 %mine, %mine, 65536, %tmem;
  shr.u32 %tile, %tile, 4;
  cvt.u64.u32 %b, %tile;
  or.b64 %a, %b, A_FIELDS;
  add.s64 %b, %a, 256;
  {_vectors("ld.global.v4.b32 {}, [%row+{}];")}
  tcgen05.st.sync.aligned.32x32b.x32.b32 [%mine], {_ALL_CELLS};
  tcgen05.wait::st.sync.aligned;
  {_HAND_OVER}
  BODY
  tcgen05.wait::st.sync.aligned;
  @%first {_COMMIT}
again:
  mbarrier.try_wait.parity.shared.b64 %p, [barrier], 0;
  @!%p bra again;
  {_HAND_OVER}
  tcgen05.ld.sync.aligned.32x32b.x32.b32 {_ALL_CELLS}, [%mine];
  tcgen05.wait::ld.sync.aligned;
  {_vectors("st.global.v4.b32 [%row+{1}], {0};")}
  {_HAND_OVER}
  @%warp0 tcgen05.dealloc.cta_group::1.sync.aligned.b32 %tmem, {COLUMNS};
  ret;
}}
"""

# Unswizzled, with 16 bytes of eight rows together, then the next 16 bytes, then the next rows.
_DESCRIPTOR_FIELDS = 1 << 46 | 256 // 16 << 32 | 128 // 16 << 16


def shared_tiles(a, b=None):
    """Lay out rows of 32 bytes as the descriptors %a and %b walk them."""
    memory = np.zeros((2, SHARED_BYTES // 2), np.uint8)
    for half, rows in zip(memory, (a, b), strict=True):
        if rows is not None:
            chunks = rows.view(np.uint8).reshape(-1, 8, 2, 16).swapaxes(1, 2).reshape(-1)
            half[: len(chunks)] = chunks
    return memory


def run_snippet(body, cells=None, shared=None, *, edit=("", ""), gpu="b200"):
    """Return the run, and tensor memory as it is afterwards. `edit` changes the frame's text."""
    cells = np.zeros((128, COLUMNS), np.uint32) if cells is None else cells.copy()
    shared = np.zeros(SHARED_BYTES, np.uint8) if shared is None else shared
    text = _KERNEL.replace(*edit).replace("BODY", body).replace("A_FIELDS", hex(_DESCRIPTOR_FIELDS))
    launch = {"grid": 1, "block": 128, "shared_bytes": SHARED_BYTES, "gpu": gpu}
    return simulator.launch(text, "snippet", args=[cells, shared], **launch), cells


def cells_after(body, cells=None, shared=None):
    run, cells = run_snippet(body, cells, shared)
    assert [str(finding) for finding in run.findings if finding.kind != "bank-conflict"] == []
    return cells
