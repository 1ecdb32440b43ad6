"""Small programs for the two race checkers, as PTX that needs no compiler.

A program is a list of statements, each run by a few chosen threads on one word of memory. A
statement waits only for earlier ones, so no program can hang.
"""

from dataclasses import dataclass
from unittest.mock import patch

import numpy as np

from tests.simulator.checks.oracle import CLUSTER, CTA, GPU, Operation, Thread, races
from tiletwin import simulator
from tiletwin.simulator.loader.linker import Linker, load_kernel

SCOPES = {"cta": CTA, "cluster": CLUSTER, "gpu": GPU}
WARPS, LANES = 2, 2  # of each CTA and each warp. Other lanes take part only in barriers
PER_CTA = WARPS * LANES
DATA, FLAGS = (0, 1), (2, 3)  # words, which are 16 bytes apart. Copies touch only data
FIRST_BARRIER = 64


@dataclass(frozen=True)
class Statement:
    kind: str
    threads: tuple = ()
    space: str = "global"  # or "shared", or "peer" for that of the cluster's first CTA
    word: int = 0
    order: str = "weak"
    scope: str = "gpu"
    other: int = 0  # a copy's global word, an arrival's CTA, or the statement that a wait is for


@dataclass(frozen=True)
class Program:
    statements: tuple
    grid: int = 2
    cluster: int = 1
    seed: int = 0


def _text(s, n, program):
    """Statement number n. Every loaded value is used, and every stored one is new."""
    space = {"peer": "shared::cluster"}.get(s.space, s.space)
    address, far = f"[%{s.space}+{16 * s.word}]", f"[%global+{16 * s.other}]"
    strength = s.order if s.order in ("weak", "volatile") else f"{s.order}.{s.scope}"
    keep, fresh = f"@%p st.local.u32 [kept], %y{n};", f"add.u32 %x, %me, {32 * (n + 1)};"
    own = FIRST_BARRIER + 8 * n
    skip, again = f"@!%p bra on{n}; again{n}:", f"bra again{n}; on{n}:"
    match s.kind:
        case "load":
            return f"@%p ld.{strength}.{space}.u32 %y{n}, {address}; {keep}"
        case "spin":
            load = f"ld.{strength}.{space}.u32 %y{n}, {address};"
            return f"{skip} {load} setp.eq.s32 %q{n}, %y{n}, -1; @%q{n} {again}"
        case "store":
            return f"{fresh} @%p st.{strength}.{space}.u32 {address}, %x;"
        case "atom":
            return f"{fresh} @%p atom.{strength}.{space}.add.u32 %y{n}, {address}, %x; {keep}"
        case "red":
            return f"{fresh} @%p red.{strength}.{space}.add.u32 {address}, %x;"
        case "fence":
            return f"@%p fence.{strength};"
        case "proxy fence":
            return f"@%p fence.proxy.async.{'global' if space == 'global' else 'shared::cta'};"
        case "syncwarp":
            return f"@%p bar.warp.sync {2**LANES - 1};"
        case "syncthreads":
            return "bar.sync 0;"
        case "cluster barrier":
            return f"barrier.cluster.arrive.{s.order}; barrier.cluster.wait;"
        case "arrive":
            remote = f"mapa.shared::cluster.u32 %x, %shared, {s.other % program.cluster};"
            return f"{remote} @%p mbarrier.arrive.{strength}.shared::cluster.b64 _, [%x+{own}];"
        case "wait":
            test = f"mbarrier.try_wait.parity.acquire.{s.scope}.shared.b64"
            return (
                f"{skip} {test} %q{n}, [%shared+{FIRST_BARRIER + 8 * s.other}], 0; @!%q{n} {again}"
            )
        case "cp.async":
            return f"@%p cp.async.ca.shared.global {address}, {far}, 4;"
        case "cp.async wait":
            return "@%p cp.async.wait_all;"
        case "bulk load":
            copy = "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
            expect = f"@%p mbarrier.arrive.expect_tx.shared.b64 _, [%shared+{own}], 16;"
            return f"{expect} @%p {copy} {address}, {far}, 16, [%shared+{own}];"
        case "bulk store":
            return f"@%p cp.async.bulk.global.shared::cta.bulk_group {far}, {address}, 16;"
        case "bulk wait":
            wait = "cp.async.bulk.wait_group" + ".read" * (s.order == "read")
            return f"@%p cp.async.bulk.commit_group; @%p {wait} 0;"


def ptx_of(program):
    """Statement n is on line n + 2. Line 1 sets up, with an mbarrier for each that needs one."""
    statements = program.statements
    inits = "".join(
        f"@%p mbarrier.init.shared.b64 [%shared+{FIRST_BARRIER + 8 * n}], {len(s.threads)};"
        for n, s in enumerate(statements)
        if s.kind in ("arrive", "bulk load")
    )
    meet = "barrier.cluster.arrive; barrier.cluster.wait;" if program.cluster > 1 else "bar.sync 0;"
    head = f""".version 8.7 .target sm_90a .address_size 64 .entry k(.param .u64 words) {{
      .shared .align 16 .b8 tile[{FIRST_BARRIER + 8 * len(statements)}]; .local .u32 kept;
      .reg .b32 %x, %y<{len(statements)}>, %me, %bit, %shared, %peer; .reg .b64 %global;
      .reg .pred %p, %q<{len(statements)}>;
      mov.u32 %x, %laneid; mov.u32 %me, %ctaid.x; mov.u32 %bit, %warpid;
      mad.lo.u32 %me, %me, {WARPS}, %bit; mad.lo.u32 %me, %me, {LANES}, %x;
      setp.lt.u32 %p, %x, {LANES}; selp.b32 %bit, 1, 0, %p; shl.b32 %bit, %bit, %me;
      ld.param.u64 %global, [words]; mov.u32 %shared, tile; and.b32 %peer, %shared, 0xFFFFFF;
      mov.u32 %x, %tid.x; setp.eq.u32 %p, %x, 0; {inits}"""
    head += f" fence.mbarrier_init.release.cluster; {meet}" * bool(inits)
    lines = [" ".join(head.split())]
    for n, s in enumerate(statements):
        mask = sum(1 << thread for thread in s.threads)
        lines.append(f"and.b32 %x, %bit, {mask}; setp.ne.u32 %p, %x, 0; {_text(s, n, program)}")
    # A kernel with no atomic at all would have its volatile stores taken for data.
    return "\n".join([*lines, "ret; red.global.add.u32 [%global], 1; }"])


def simulate(program):
    """Return the run, and (statement, instruction, thread) for all that ran, in that order."""
    log, decode = [], Linker._decode_one

    def note(step, warp, lanes, name):
        first = (warp.cta.index[0] * WARPS + warp.index) * LANES
        for lane in range(LANES):
            if lanes.bits >> lane & 1:
                log.append((step.where.line - 2, name, first + lane))

    def decode_and_log(*args):
        step = decode(*args)
        run, name = step.run, step.instruction.name

        def at_once(warp, lanes):
            note(step, warp, lanes, name)
            return run(warp, lanes)

        def blocking(warp, lanes):
            note(step, warp, lanes, "comes")
            yield from run(warp, lanes)
            if not step.results or warp.registers[step.results[0]][lanes.first]:
                note(step, warp, lanes, "passes")

        if step.where.line > 1 and name.startswith(("bar.", "barrier.cluster.w", "mbarrier.try")):
            step.run = blocking
        elif step.where.line > 1 and step.operands is None and "local" not in name:
            step.run = step.run if name.startswith(("bra", "ret", "mapa")) else at_once
        return step

    load_kernel.cache_clear()
    with patch.object(Linker, "_decode_one", decode_and_log):
        run = simulator.launch(
            ptx_of(program),
            "k",
            grid=program.grid,
            block=32 * WARPS,
            cluster=program.cluster,
            args=[np.full(16, -1, np.int32)],
            seed=program.seed,
            replay=False,
            assemble=False,
        )
    load_kernel.cache_clear()
    return run, log


def operations_of(program, log):
    """Say in the oracle's terms what ran. This goes by the statements, not by the simulator."""
    operations, signals, pending = [], {}, {}
    for n, name, number in log:
        s, cta = program.statements[n], number // PER_CTA
        me = Thread(cta // program.cluster, cta, number)
        owner = {"shared": cta, "peer": me.cluster * program.cluster}.get(s.space)
        place = ("global" if owner is None else "shared", owner, s.word)
        strength = {
            "scope": {"weak": 0, "volatile": GPU}.get(s.order, SCOPES[s.scope]),
            "acquires": s.order in ("acquire", "acq_rel", "sc"),
            "releases": s.order in ("release", "acq_rel", "sc"),
        }

        def add(me=me, n=n, **traits):
            operations.append(Operation(me, n + 2, **traits))
            return operations[-1]

        def copy(source, target, async_proxy, add=add):
            traits = {"issued_by": add(), "async_proxy": async_proxy}
            return add(place=source, reads=True, **traits), add(place=target, writes=True, **traits)

        far = "global", None, s.other
        group = n, {"syncwarp": number // LANES, "syncthreads": cta}.get(s.kind, me.cluster)
        match s.kind, name:
            case "load" | "spin", _:
                if s.kind == "load" and s.order == "volatile":
                    strength["scope"] = 0
                add(place=place, reads=True, observes=strength["scope"] > 0, **strength)
            case "store" | "atom" | "red", _:
                reads, observes = s.kind != "store", s.kind == "atom"
                strength["stores_volatile_data"] = s.order == "volatile"
                add(place=place, reads=reads, writes=True, observes=observes, **strength)
            case "fence", _:
                add(is_fence=True, **strength)
            case "proxy fence", _:
                add(fences_proxy=(place[0],))
            case "syncwarp" | "syncthreads", "comes":
                signals.setdefault(group, []).append(add())
            case "syncwarp" | "syncthreads", _:
                add(meets=signals[group])
            case "cluster barrier", "passes":
                add(hears=signals[group], scope=CLUSTER, acquires=True, is_cluster_barrier=True)
            case "cluster barrier" | "wait", "comes":
                pass
            case "cluster barrier" | "arrive", _:
                strength["scope"] = CLUSTER if s.kind != "arrive" else strength["scope"]
                signals.setdefault(group, []).append(add(**strength))
            case "wait", _:
                heard = signals[s.other, me.cluster]
                add(
                    hears=heard,
                    awaits=pending.get(s.other, []),
                    scope=SCOPES[s.scope],
                    acquires=True,
                )
            case "bulk load", _ if name.startswith("mbarrier"):
                signals[group] = [add(scope=CTA, releases=True)]
            case "bulk load", _:
                pending[n] = copy(far, place, True)
            case "cp.async", _:
                pending.setdefault(("cp.async", me), []).extend(copy(far, place, False))
            case "bulk store", _:
                pending.setdefault(("bulk", me), []).extend(copy(place, far, True))
            case "cp.async wait" | "bulk wait", _ if "wait" in name:
                work = pending.get((s.kind.split()[0], me), [])
                add(awaits=[x for x in work if x.reads or s.order != "read"])
    return operations


def verdicts(program):
    """Return the pairs of lines that race: the simulator's, and the oracle's for each place."""
    run, log = simulate(program)
    assert run.fault is None, run
    # A report merges its notes, so take the findings as they were made.
    found = [entry.finding for entry in run._machine.findings._entries.values()]
    fast = {frozenset(line.line for line in f.parties) for f in found if f.kind == "race"}
    plain = {}
    for x, y in races(operations_of(program, log)):
        plain.setdefault(x.place, set()).add(frozenset({x.line, y.line}))
    return fast, plain


def check_agreement(program):
    """Every race that is found is one, and no place that has a race goes without a finding.

    After its first race a place is reported, so the simulator need not list all the later ones.
    """
    fast, plain = verdicts(program)
    false = fast.difference(*plain.values())
    missed = [pairs for pairs in plain.values() if fast.isdisjoint(pairs)]
    assert not (false or missed), f"false: {false}, missed: {missed}, in\n{ptx_of(program)}"
    return bool(plain)
