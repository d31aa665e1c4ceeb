"""Seeded schedules vary all that hardware leaves open, and nothing else."""

import numpy as np
import pytest

import plait as pt
from tests.gpu.ptx import PtxError, schedule, scheduled
from tests.gpu.ptx.samples import launch, written
from tests.gpu.support import assert_same_bits, check, on, random
from tests.gpu.test_loops import softmax


def outcome(module, seed, blocks, threads, size):
    with scheduled(seed):
        return tuple(launch(module, blocks, threads, np.zeros(size, "i4")).tolist())


def outcomes(body, blocks, threads, size, seeds=40):
    module = written(body)
    return {outcome(module, seed, blocks, threads, size) for seed in range(seeds)}


def test_a_race_depends_on_the_seed_and_on_nothing_else():
    module = written("""mov.b32 %r1, 0;
        again: ld.global.b32 %r0, [%a]; bra write;
        write: add.s32 %r0, %r0, 1; st.global.b32 [%a], %r0;
        add.s32 %r1, %r1, 1; setp.lt.s32 %p0, %r1, 20; @%p0 bra again;""")
    first, second = ([outcome(module, seed, 4, 64, 1) for seed in range(10)] for _ in range(2))
    assert first == second and len(set(first)) > 4
    with scheduled(1):
        assert outcome(module, None, 4, 64, 1) == (20,)


def test_simultaneous_atomics_come_in_any_order():
    assert len(outcomes("atom.global.add.u32 %r0, [%a], 1; st.global.b32 [%own+4], %r0;", 1, 3, 4)) == 6


def test_each_block_runs_once_in_any_order():
    body = """mov.u32 %r1, %ctaid.x; atom.global.add.u32 %r0, [%a], 1;
        mad.wide.u32 %d0, %r0, 4, %a; st.global.b32 [%d0+4], %r1;"""
    found = outcomes(body, 3, 1, 4)
    assert len(found) == 6 and {tuple(sorted(each)) for each in found} == {(0, 1, 2, 3)}


@pytest.mark.parametrize(
    ("who", "blocks", "threads"),
    [("%t", 1, 2), ("%t", 1, 33), ("%ctaid.x", 2, 1)],
    ids=["sides of a branch", "warps", "blocks"],
)
def test_two_threads_interleave_in_every_way(who, blocks, threads):
    def log(digit):
        return f"ld.global.b32 %r0, [%a]; mad.lo.s32 %r0, %r0, 10, {digit}; st.global.b32 [%a], %r0;"

    body = f"""mov.u32 %r1, {who}; setp.eq.s32 %p0, %r1, {blocks * threads - 1}; @%p0 bra other;
        setp.ne.s32 %p0, %r1, 0; @%p0 exit;
        {log(1)} one: {log(1)} exit;
        other: {log(2)} two: {log(2)}"""
    assert outcomes(body, blocks, threads, 1, 400) == {(n,) for n in (1122, 1212, 1221, 2112, 2121, 2211)}


def test_a_waiting_thread_can_see_a_flag_that_was_set_too_early():
    body = """setp.eq.s32 %p0, %t, 0; @%p0 bra wait;
        st.release.gpu.global.b32 [%a], 1; late: st.global.b32 [%a+4], 7; exit;
        wait: ld.acquire.gpu.global.b32 %r0, [%a]; setp.eq.s32 %p0, %r0, 0; @%p0 bra wait;
        ld.global.b32 %r0, [%a+4]; st.global.b32 [%a+8], %r0;"""
    assert outcomes(body, 1, 2, 3, 200) == {(1, 7, 0), (1, 7, 7)}


def test_a_barrier_that_an_exit_completes_is_passed_while_others_poll():
    body = """setp.lt.s32 %p0, %t, 32; @%p0 bra wait;
        setp.ge.s32 %p0, %t, 48; @%p0 exit; bar.warp.sync -1; st.release.gpu.global.b32 [%a], 1; exit;
        wait: ld.acquire.gpu.global.b32 %r0, [%a]; setp.eq.s32 %p0, %r0, 0; @%p0 bra wait;"""
    assert outcomes(body, 2, 64, 1) == {(1,)}


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("again: bra again;", "still running"),
        ("setp.lt.s32 %p0, %t, 32; @%p0 bar.sync 0; bar.sync 1;", "deadlock"),
        ("mov.u32 %r0, %ctaid.x; setp.eq.s32 %p0, %r0, 5; @%p0 trap;", "of block 5 "),
    ],
)
def test_faults_are_still_reported(body, message, monkeypatch):
    monkeypatch.setattr(schedule, "PATIENCE", 1000)
    with pytest.raises(PtxError, match=message):
        outcome(written(body), 0, 8, 64, 1)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_reductions_keep_their_bits(driver, seed):
    x = random((37, 300))
    with scheduled(seed):
        check(softmax, "cuda", x, 0 * x)
        for axis in (None, 0, 1):
            assert_same_bits(pt.sum(*on("cuda", x), axis), pt.sum(pt.asfield(x), axis))
