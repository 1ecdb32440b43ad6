"""Valid PTX that is not modelled is refused by its feature's name, never by its operands."""

import pytest

from tiletwin import hw, simulator
from tiletwin.simulator.ptx.refusals import FEATURES, FUNCTIONS

TENSOR = "cp.async.bulk.tensor.3d"
LOAD = "shared::cluster.global.mbarrier::complete_tx::bytes [r0], [l0, {r1, r2, r3}], [r0]"
EXAMPLES = [
    ("several GPUs", "multimem.ld_reduce.relaxed.sys.global.add.f32 r0, [l0];"),
    ("textures", "tex.level.2d.v4.f32.f32 {r0, r1, r2, r3}|p, [l0, {r0, r1}], r2;"),
    ("surfaces", "sust.b.2d.b32.trap [l0, {r0, r1}], {r0};"),
    ("video", "vadd4.u32.u32.u32.sat r0, r1, r2, r3;"),
    ("video", "vmad.u32.u32.u32 r0, -r1.b0, r2, r3;"),
    ("stack", "alloca.u64 l0, l1, 16;"),
    ("breakpoints", "brkpt;"),
    ("discarding", "discard.global.L2 [l0], 128;"),
    ("im2col", f"{TENSOR}.im2col.{LOAD}, {{h}};"),
    ("im2col", f"{TENSOR}.im2col::w.{LOAD}, {{h, h}};"),
    ("byte mask", "cp.async.bulk.global.shared::cta.bulk_group.cp_mask [l0], [r0], 64, h;"),
    ("stores to global", "red.async.release.gpu.global.add.u32 [l0], r0;"),
    ("stochastic", "cvt.rs.f16x2.f32 r0, r1, r2, r3;"),
    ("NaN fill", "fma.rn.oob.f16 h, h, h, h;"),
    ("wmma on", "wmma.load.a.sync.aligned.row.m8n8k32.s4 {r0}, [l0];"),
    (
        "1-bit",
        "wgmma.mma_async.sync.aligned.m64n8k256.s32.b1.b1.and.popc {r0,r1,r2,r3}, l0, l1, 1;",
    ),
    ("weight-stationary", "tcgen05.mma.ws.cta_group::1.kind::f16 [r0], l0, l1, r1, p;"),
    ("sparse", "tcgen05.mma.sp.cta_group::1.kind::f16 [r0], l0, l1, [r2], r1, p;"),
    ("shifting", "tcgen05.shift.cta_group::1.down [r0];"),
    ("reduces", "tcgen05.ld.red.sync.aligned.32x32b.x2.max.f32 {r0, r1}, r2, [r3];"),
    ("launches from a kernel", "call (r0), __cudaCDP2LaunchDeviceV2, (l0, l1);"),
]


@pytest.mark.parametrize(("feature", "line"), EXAMPLES)
def test_a_feature_that_is_left_out_is_named(feature, line):
    ptx = f""".version 9.0
        .target sm_100a
        .extern .func (.param .b32 e) __cudaCDP2LaunchDeviceV2(.param .b64 a, .param .b64 b);
        .entry k() {{ .reg .b32 r<4>; .reg .b64 l<2>; .reg .b16 h; .reg .pred p;
        {line} }}"""
    with pytest.raises(ValueError, match=f"line 5: .* does not model .*{feature}"):
        simulator.launch(ptx, "k", grid=1, block=32, args=[], gpu="b200")


def test_a_launch_from_a_kernel_is_named_in_cuda_too():
    source = "__global__ void child() {}\n__global__ void k() { child<<<1, 1>>>(); }"
    with pytest.raises(hw.CompileError, match="does not model launches from a kernel"):
        simulator.launch(source, "k", grid=1, block=1, args=[])


def test_every_feature_has_an_example():
    names = [*(name for name, _, _ in FEATURES), *FUNCTIONS]
    assert [name for name in names if not any(word in name for word, _ in EXAMPLES)] == []
