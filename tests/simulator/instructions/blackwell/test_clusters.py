"""The rules of cluster launch control, and of a pair's shared allocation."""

import numpy as np
import pytest

from tiletwin import simulator

# Each thread is a CTA. It marks its own block, then those that it takes over.
THIEF = """
.version 9.0
.target sm_100a
.address_size 64
.entry kernel(.param .u64 owners) {
  .reg .b32 %x, %me, %parity;
  .reg .b64 %address;
  .reg .b128 %answer;
  .reg .pred %p;
  .shared .align 16 .b8 response[16];
  .shared .align 8 .b64 barrier;
  mbarrier.init.shared.b64 [barrier], 1;
  mov.u32 %me, %ctaid.x;
  mov.u32 %x, %me;
  mov.u32 %parity, 0;
work:
  ld.param.u64 %address, [owners];
  mad.wide.u32 %address, %x, 4, %address;
  st.global.u32 [%address], %me;
ask:
  fence.proxy.async;
  mbarrier.arrive.expect_tx.shared.b64 _, [barrier], 16;
  clusterlaunchcontrol.try_cancel.async.mbarrier::complete_tx::bytes.b128 [response], [barrier];
again:
  mbarrier.try_wait.parity.shared.b64 %p, [barrier], %parity; @!%p bra again;
  xor.b32 %parity, %parity, 1;
  ld.shared.b128 %answer, [response];
  clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 %p, %answer;
  @!%p ret;
  clusterlaunchcontrol.query_cancel.get_first_ctaid::x.b32.b128 %x, %answer;
  bra work;
}
"""


def steal(text=THIEF, seed=0):
    owners = np.full(40, -1, np.int32)
    run = simulator.launch(text, "kernel", grid=40, block=1, args=[owners], gpu="b200", seed=seed)
    return run, owners


@pytest.mark.parametrize("seed", range(3))
def test_a_few_ctas_take_over_every_other_block(seed):
    run, owners = steal(seed=seed)
    assert str(run) == "No findings."
    assert (owners[owners] == owners).all()  # whoever did a block's work also did its own
    assert 2 <= len(set(owners)) < 20


def test_a_request_may_fail_while_blocks_remain():
    assert any(len(set(steal(seed=seed)[1])) > 2 for seed in range(3))


@pytest.mark.parametrize(
    ("old", "new", "kind", "severity"),
    [
        ("@!%p ret;", "@!%p bra ask;", "launch-control", "error"),
        ("@!%p ret;", "", "launch-control", "warning"),
        ("fence.proxy.async;", "", "race", "note"),  # the response had been branched on
        ("_, [barrier], 16;", "_, [barrier], 32;", "deadlock", "error"),
    ],
    ids=["asks after a failure", "reads a failure", "no proxy fence", "wrong byte count"],
)
def test_a_misuse_of_launch_control_is_found(old, new, kind, severity):
    run, _ = steal(THIEF.replace(old, new))
    assert (kind, severity) in {(finding.kind, finding.severity) for finding in run.findings}


PAIR = """
.version 9.0
.target sm_100a
.address_size 64
.entry kernel() {
  .reg .b32 %tmem, %rank;
  .reg .pred %odd;
  .shared .align 4 .b32 slot;
  mov.u32 %rank, %cluster_ctarank;
  setp.eq.u32 %odd, %rank, 1;
  barrier.cluster.arrive; barrier.cluster.wait;
  tcgen05.alloc.cta_group::2.sync.aligned.shared::cta.b32 [slot], 64;
  ld.shared.b32 %tmem, [slot];
  EARLY tcgen05.dealloc.cta_group::2.sync.aligned.b32 %tmem, 64;
  barrier.cluster.arrive; barrier.cluster.wait;
  LATE tcgen05.dealloc.cta_group::2.sync.aligned.b32 %tmem, 64;
}
"""


def run_pair(early="//", late="", cluster=2):
    text = PAIR.replace("EARLY", early).replace("LATE", late)
    return simulator.launch(text, "kernel", grid=2, block=32, cluster=cluster, args=[], gpu="b200")


def test_a_pair_allocates_and_frees_together():
    assert str(run_pair()) == "No findings."


def test_freeing_on_opposite_sides_of_a_barrier_hangs_as_the_manual_warns():
    errors = run_pair(early="@%odd", late="@!%odd").errors
    assert {error.kind for error in errors} == {"deadlock"}
    assert any("CTA 0 to run tcgen05.dealloc too" in error.message for error in errors)


def test_a_pair_needs_a_cluster_of_even_size():
    assert "needs pairs of CTAs" in run_pair(cluster=1).errors[0].message
