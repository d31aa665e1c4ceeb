"""The PTX emulator's memory, control flow and cooperation between threads, and what it refuses."""

import itertools

import numpy as np
import pytest

from tests.gpu.ptx import Module, PtxError, counting, schedule, scheduled
from tests.gpu.ptx.samples import DTYPES, INTEGERS, compiled, launch, per_thread, written


@pytest.fixture(params=[None, 1, 2])
def any_schedule(request):
    with scheduled(request.param):
        yield


@pytest.mark.parametrize("t", DTYPES)
def test_vectors_pass_through_every_space(t):
    n = 16 // DTYPES[t].itemsize
    v = f"<{n} x {t}>"
    module = compiled(
        f"""%frame = alloca {v}
        %own = getelementptr {v}, ptr %data, i32 %i
        %cell = getelementptr {v}, ptr addrspacecast (ptr addrspace(3) @s to ptr), i32 %t
        %odd = trunc i32 %t to i1
        %either = select i1 %odd, ptr %frame, ptr %cell
        %x = load {v}, ptr %own
        store volatile {v} %x, ptr %either
        %y = load volatile {v}, ptr %either
        %which = urem i32 %i, {n}
        %element = extractelement {v} %y, i32 %which
        %z = insertelement {v} %y, {t} %element, i32 1
        store {v} %z, ptr %own""",
        "data",
        f"@s = internal addrspace(3) global [40 x {v}] undef",
    )
    data = np.arange(120 * n).astype(DTYPES[t]).reshape(120, n)
    expected = data.copy()
    expected[:, 1] = data[np.arange(120), np.arange(120) % n]
    np.testing.assert_array_equal(launch(module, 3, 40, data), expected)


def test_parameters_and_tables():
    module = Module("""
    .const .align 2 .b8 table[4] = {1, 0, 254, 255};
    .entry k(.param .align 8 .b8 all[16], .param .u8 small) {
      .reg .b32 %r<3>; .reg .b64 %d<1>;
      ld.param.b64 %d0, [all]; ld.param.b32 %r0, [all+12]; ld.param.s8 %r1, [small]; ld.const.s16 %r2, [table+2];
      mad.lo.s32 %r0, %r1, %r2, %r0; st.b32 [%d0], %r0;
    }""")
    out = np.zeros(1, "i4")
    assert (module.entries, module.parameter_sizes("k")) == (["k"], [16, 1])
    module.launch("k", 1, 1, [np.array([out.ctypes.data, 100 << 32]).tobytes(), b"\xfd"], [(out.ctypes.data, 4)])
    assert out[0] == 106


def test_divergent_loops_switches_calls_and_exits(any_schedule):
    module = compiled(
        """%own = getelementptr i32, ptr %out, i32 %i
        %start = add i32 %i, 1
        %once = call {i32, i1} @step(i32 %start)
        %second = extractvalue {i32, i1} %once, 0
        br label %loop
        loop: %n = phi i32 [%second, %entry], [%next, %loop]
        %count = phi i32 [1, %entry], [%more, %loop]
        %more = add i32 %count, 1
        %pair = call {i32, i1} @step(i32 %n)
        %next = extractvalue {i32, i1} %pair, 0
        %stop = extractvalue {i32, i1} %pair, 1
        br i1 %stop, label %done, label %loop
        done: store i32 %more, ptr %own""",
        "out",
        """define internal {i32, i1} @step(i32 %n) noinline {
        entry: %digit = urem i32 %n, 6
        switch i32 %digit, label %odd [i32 0, label %six  i32 2, label %even  i32 4, label %even  i32 3, label %three]
        six: %sixth = udiv i32 %n, 6
        br label %end
        three: call void asm sideeffect "exit;", ""()
        unreachable
        even: %half = lshr i32 %n, 1
        br label %end
        odd: %up = add i32 %n, 3
        br label %end
        end: %r = phi i32 [%sixth, %six], [%half, %even], [%up, %odd]
        %small = icmp ult i32 %r, 9
        %x = insertvalue {i32, i1} undef, i32 %r, 0
        %y = insertvalue {i32, i1} %x, i1 %small, 1
        ret {i32, i1} %y }""",
    )

    def steps(n):
        for count in itertools.count(1):
            if n % 6 == 3:
                return 0
            n = n // 6 if n % 6 == 0 else n + 3 if n % 2 else n // 2
            if n < 9 and count > 1:
                return count

    assert launch(module, 200, 100, np.zeros(20000, "i4")).tolist() == [steps(n + 1) for n in range(20000)]


ATOMICS = {"add": np.add, "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "xchg": lambda _, b: b}
ATOMICS |= {"min": np.minimum, "max": np.maximum, "umin": np.minimum, "umax": np.maximum}


@pytest.mark.parametrize(("op", "t"), [*itertools.product(ATOMICS, INTEGERS), ("fadd", "float"), ("fadd", "double")])
def test_atomics_happen_one_after_another(op, t, any_schedule):
    module = compiled(
        f"""%where = getelementptr i32, ptr %indices, i32 %i
        %index = load i32, ptr %where
        %cell = getelementptr {t}, ptr %cells, i32 %index
        %own = getelementptr {t}, ptr %values, i32 %i
        %value = load {t}, ptr %own
        %old = atomicrmw {op} ptr %cell, {t} %value syncscope("device") monotonic
        store {t} %old, ptr %own""",
        "cells indices values",
    )
    rng, dtype = np.random.default_rng(2), np.dtype(f"u{DTYPES[t].itemsize}") if op[0] == "u" else DTYPES[t]
    before, values = (rng.integers(-(2**40), 2**40, size).astype(dtype) for size in (16, 96))
    indices = np.minimum(rng.geometric(0.3, 96) - 1, 15).astype("i4")
    found = values.copy()
    after = launch(module, 2, 48, before.copy(), indices, found)
    # Each state of a cell is found by exactly one thread, or is the last.
    left = ATOMICS.get(op, np.add)(found, values)
    for cell in range(16):
        mine = indices == cell
        assert sorted([before[cell], *left[mine]]) == sorted([*found[mine], after[cell]])


@pytest.mark.parametrize("threads", [1, 3, 64])
def test_only_global_atomic_addition_flushes_subnormals(threads):
    module = written("""red.global.add.f32 [%a], 0f00000001;
        setp.eq.s32 %p0, %t, 0; @%p0 st.shared.b32 [s], 0; bar.sync 0;
        red.shared.add.f32 [s], 0f00000001; bar.sync 0;
        ld.shared.b32 %r0, [s]; st.global.b32 [%a+4], %r0;""")
    assert launch(module, 1, threads, np.zeros(2, "u4")).tolist() == [0, threads]


@pytest.mark.parametrize("take", ["atom.global.cas.b32 %r0, [%a], 0, 1", "atom.global.exch.b32 %r0, [%a], 1"])
def test_threads_that_spin_on_a_lock_all_get_it(take, any_schedule):
    module = written(f"""spin: {take}; setp.ne.s32 %p0, %r0, 0; @%p0 bra spin;
        ld.volatile.global.b32 %r1, [%a+4]; add.s32 %r1, %r1, 1; st.volatile.global.b32 [%a+4], %r1;
        membar.gl; st.volatile.global.b32 [%a], 0;""")
    assert launch(module, 5, 100, np.zeros(2, "i4")).tolist() == [0, 500]


def test_threads_that_queue_for_a_ticket_lock_all_get_it(any_schedule):
    body = """atom.global.add.u32 %r0, [%a], 1;
        wait: ld.acquire.gpu.global.b32 %r1, [%a+4]; setp.ne.s32 %p0, %r0, %r1; @%p0 bra wait;
        red.release.gpu.global.add.u32 [%a+4], 1;"""
    assert launch(written(body), 2, 100, np.zeros(2, "i4")).tolist() == [200, 200]


@pytest.mark.parametrize("cpu", ["sm_80", "sm_90", "sm_100"])
@pytest.mark.parametrize("t", ["i32", "i64"])
@pytest.mark.parametrize(
    "take",
    [
        "%pair = cmpxchg ptr %lock, {t} 0, {t} 1 {scope} acq_rel acquire  %old = extractvalue {{{t}, i1}} %pair, 0",
        "%old = atomicrmw xchg ptr %lock, {t} 1 {scope} acquire",
    ],
)
def test_a_lock_of_ordered_accesses_guards_a_call(take, t, cpu, any_schedule):
    scope = 'syncscope("device")'
    module = compiled(
        f"""br label %wait
        wait: %held = load atomic {t}, ptr %lock {scope} acquire, align 8
        %free = icmp eq {t} %held, 0
        br i1 %free, label %try, label %wait
        try: {take.format(t=t, scope=scope)}
        %won = icmp eq {t} %old, 0
        br i1 %won, label %inside, label %wait
        inside: fence {scope} seq_cst
        call void @bump(ptr %count)
        fence {scope} acq_rel
        call void @llvm.nvvm.membar.gl()
        store atomic {t} 0, ptr %lock {scope} release, align 8""",
        "count lock",
        f"""define internal void @bump(ptr %count) noinline {{
        %n = load atomic {t}, ptr %count {scope} monotonic, align 8
        %more = add {t} %n, 1
        store atomic {t} %more, ptr %count {scope} monotonic, align 8
        ret void }}""",
        cpu,
    )
    assert launch(module, 2, 40, np.zeros(1, "i8"), np.zeros(1, "i8")).tolist() == [80]


@pytest.mark.parametrize("ordering", ["relaxed", "acquire", "release", "acq_rel"])
def test_atomics_take_any_ordering(ordering):
    body = f"""atom.{ordering}.gpu.global.exch.b32 %r1, [%own], %t; atom.{ordering}.gpu.add.u32 %r1, [%own], 2;
        atom.{ordering}.sys.cas.b32 %r0, [%own], 0, 0;"""
    assert per_thread(body).tolist() == list(range(2, 34))


def test_contended_compare_and_swap_takes_a_few_turns_for_each_thread(monkeypatch):
    monkeypatch.setattr(schedule, "PATIENCE", 8 * 512)
    module = compiled("%old = atomicrmw add ptr %cell, i16 1 monotonic", "cell")
    with counting() as counts:
        assert launch(module, 2, 256, np.zeros(2, "i2")).tolist() == [512, 0]
    assert counts.atomics.bytes / 4 < 16 * 512


def test_threads_wait_for_a_flag_that_one_of_their_warp_sets(any_schedule):
    body = """setp.eq.s32 %p0, %t, 5; @%p0 bra set;
        wait: ld.relaxed.gpu.global.b32 %r0, [%a+20]; setp.eq.s32 %p1, %r0, 0; @%p1 bra wait; bra done;
        set: mov.b32 %r0, 9; done:"""
    assert per_thread(body).tolist() == [9] * 32


SWAP = """mov.u32 %r1, s; mad.lo.s32 %r2, %t, 4, %r1; xor.b32 %r3, %t, {partner}; mad.lo.s32 %r3, %r3, 4, %r1;
    st.shared.b32 [%r2], %t; {barrier} ld.shared.b32 %r0, [%r3];"""


@pytest.mark.parametrize(("partner", "barrier"), [(33, "bar.sync 0;"), (1, "bar.warp.sync -1;"), (0, "")])
def test_a_barrier_orders_shared_memory(partner, barrier, any_schedule):
    assert per_thread(SWAP.format(partner=partner, barrier=barrier), 64).tolist() == [t ^ partner for t in range(64)]


def test_blocks_sum_rows_through_shuffles_and_shared_memory(any_schedule):
    fold = "".join(
        f"""%other{n} = call i32 @llvm.nvvm.shfl.sync.bfly.i32(i32 -1, i32 %sum{n}, i32 {1 << n}, i32 31)
        %sum{n + 1} = add i32 %sum{n}, %other{n}
        """
        for n in range(5)
    )
    module = compiled(
        f"""%grid = call i32 @llvm.nvvm.read.ptx.sreg.nctaid.x()
        %lane = call i32 @llvm.nvvm.read.ptx.sreg.laneid()
        br label %loop
        loop: %row = phi i32 [%block, %entry], [%next, %again]
        %at = getelementptr [64 x i32], ptr %rows, i32 %row, i32 %t
        %sum0 = load i32, ptr %at
        {fold}
        %leads = icmp eq i32 %lane, 0
        br i1 %leads, label %share, label %meet
        share: %warp = lshr i32 %t, 5
        %cell = getelementptr i32, ptr addrspace(3) @s, i32 %warp
        store i32 %sum5, ptr addrspace(3) %cell
        br label %meet
        meet: call void @llvm.nvvm.barrier0()
        %last = icmp eq i32 %t, 63
        br i1 %last, label %finish, label %again
        finish: %low = load i32, ptr addrspace(3) @s
        %total = add i32 %low, %sum5
        %own = getelementptr i32, ptr %out, i32 %row
        store i32 %total, ptr %own
        br label %again
        again: call void @llvm.nvvm.barrier0()
        %next = add i32 %row, %grid
        %more = icmp ult i32 %next, 1000
        br i1 %more, label %loop, label %done
        done:""",
        "out rows",
        "@s = internal addrspace(3) global [12288 x i32] undef",
        cpu="sm_90",
    )
    rows = np.random.default_rng(3).integers(-1000, 1000, (1000, 64), "i4")
    np.testing.assert_array_equal(launch(module, 70, 64, np.zeros(1000, "i4"), rows), rows.sum(axis=1))


def test_threads_that_exit_count_as_arrived(any_schedule):
    body = """setp.lt.s32 %p0, %t, 40; @!%p0 bra leave;
        bar.red.popc.u32 %r1, 0, %p0; vote.sync.ballot.b32 %r2, %p0, -1; popc.b32 %r2, %r2;
        mad.lo.s32 %r0, %r1, 100, %r2; bra done; leave: exit; done:"""
    assert per_thread(body, 64).tolist() == [4032] * 32 + [4008] * 8 + [0] * 24


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("shfl.sync.bfly.b32 %r0, %t, 5, 31, -1;", lambda t: t ^ 5),
        ("shfl.sync.idx.b32 %r0, %t, 3, 31, -1;", lambda t: t // 32 * 32 + 3),
        ("shfl.sync.idx.b32 %r0, %t, 11, 0x181F, -1;", lambda t: t // 8 * 8 + 3),
        ("shfl.sync.down.b32 %r0, %t, 3, 31, -1;", lambda t: t + 3 * (t % 32 < 29)),
        ("shfl.sync.up.b32 %r0, %t, 3, 0x1000, -1;", lambda t: t - 3 * (t % 16 >= 3)),
        ("shfl.sync.up.b32 %r1|%p0, %t, 3, 0, -1; selp.b32 %r0, 1, 0, %p0;", lambda t: t % 32 >= 3),
        (
            "setp.eq.s32 %p0, %t, 3; @%p0 exit; shfl.sync.idx.b32 %r0, 7, 3, 31, -1;",
            lambda t: 7 if t > 31 else 0xFFF5FFF5 * (t != 3),
        ),
        ("setp.lt.s32 %p0, %t, 35; vote.sync.all.pred %p1, %p0, -1; selp.b32 %r0, 1, 0, %p1;", lambda t: t < 32),
        ("setp.gt.s32 %p0, %t, 35; vote.sync.any.pred %p1, %p0, -1; selp.b32 %r0, 1, 0, %p1;", lambda t: t >= 32),
        ("mov.b32 %r0, 0; setp.lt.s32 %p0, %t, 4; @%p0 activemask.b32 %r0;", lambda t: 15 * (t < 4)),
        ("shr.u32 %r1, %t, 2; match.any.sync.b32 %r0, %r1, -1;", lambda t: 15 << t % 32 // 4 * 4),
        ("and.b32 %r1, %t, 16; shl.b32 %r1, 0xFFFF, %r1; redux.sync.max.s32 %r0, %t, %r1;", lambda t: t | 15),
        ("mov.u32 %r0, %lanemask_lt;", lambda t: 2 ** (t % 32) - 1),
    ],
)
def test_warps(body, expected, any_schedule):
    assert per_thread(body, 64).tolist() == [expected(t) for t in range(64)]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("frobnicate.b32 %r0, %t;", "unknown instruction\n  line 5: frobnicate.b32 %r0, %t"),
        ("ld.global.mmio.b32 %r0, [%a];", "unknown instruction"),
        ("sqrt.approx.f32 %r0, %t;", "approximate"),
        ("add.ftz.f32 %r0, %t, %t;", "flushing subnormals"),
        ("add.s32 %r0, %r8, 1;", "%r8 is not a declared register"),
        ("add.s32 %r0, %a, 1;", "%a holds uint64"),
        ("call.uni missing, ();", "missing is not defined"),
        ("setp.eq.s32 %p0, %t, 7; @%p0 trap;", "trap\n  line 5: @%p0 trap\n  thread 7 of block 0 in k"),
        ("ld.global.b32 %r0, [%own+4];", "out-of-bounds.*offset 256 in the allocation.*thread 63 "),
        ("st.global.b32 [%own+-4], 0;", "out-of-bounds.*offset -4 .*thread 0 "),
        ("ld.b32 %r0, [%d0];", "out-of-bounds.*0xfff5fff5fff5fff5"),
        ("ld.global.v2.b32 {%r0, %r1}, [%own];", "misaligned access of 8 bytes.*thread 1 "),
        ("ld.shared.b32 %r0, [s+4096];", "out-of-bounds.*offset 4096 in s,"),
        (".shared .align 4 .b8 loose[8]; ld.shared.b64 %d0, [loose];", "misaligned"),
        (".local .align 4 .b8 frame[8]; st.local.b32 [frame+8], 0;", "out-of-bounds.*local"),
        (".shared .b8 large[49152]; ld.shared.b8 %r0, [large]; ld.shared.b8 %r0, [s];", "bytes of shared memory"),
        ("ld.global.nc.b32 %r0, [%own]; st.global.b8 [%a+9], 0;", "ld.global.nc"),
        ("st.global.b8 [%a+9], 0; ld.global.nc.b32 %r0, [%own];", "ld.global.nc.*thread 2 "),
        ("st.shared.b32 [s], %t;", "race.*this write and the write by thread"),
        ("red.shared.add.u32 [s], 1; ld.shared.b8 %r0, [s+3];", "race.*this read and the atomic write"),
        ("ld.shared.b64 %d0, [s]; setp.eq.s32 %p0, %t, 0; @%p0 st.shared.b8 [s+7], 0;", "race.*write and the read"),
        (SWAP.format(partner=1, barrier=""), "race.*this read and the write by thread 1\n.*thread 0 "),
        (SWAP.format(partner=32, barrier="bar.warp.sync -1;"), "race.*by warp 1"),
        ("setp.lt.s32 %p0, %t, 32; @%p0 bar.sync 0; bar.sync 1;", "deadlock.*thread 32 waits at line 5"),
        ("setp.lt.s32 %p0, %t, 9; @%p0 shfl.sync.idx.b32 %r0, %t, 0, 31, -1; bar.sync 0;", "deadlock.*shfl"),
        ("bar.warp.sync 1;", "not in its own member mask.*thread 1 "),
        ("again: bra again;", "still running"),
    ],
)
def test_refusals(body, message, monkeypatch):
    monkeypatch.setattr(schedule, "PATIENCE", 1000)
    with pytest.raises(PtxError, match="(?s)" + message):
        launch(written(body), 1, 64, np.zeros(64, "i4"))


def test_bad_launches_are_refused():
    module, array = written("", directives=".maxntid 32, 2, 1"), np.zeros(1)
    with pytest.raises(PtxError, match=r"65 threads.*maxntid is 64"):
        launch(module, 1, 65, array)
    with pytest.raises(PtxError, match="0 blocks"):
        launch(module, 0, 1, array)
    with pytest.raises(PtxError, match=r"parameters of \[8\] bytes"):
        launch(module, 1, 1, array, array)


@pytest.mark.parametrize(("stride", "sectors", "conflict"), [(0, 1, 1), (1, 4, 1), (2, 8, 2), (9, 32, 1), (16, 32, 16)])
def test_counters(stride, sectors, conflict):
    module = written(f"""mul.wide.u32 %d0, %t, {4 * stride}; add.s64 %d1, %a, %d0; ld.global.b32 %r0, [%d1];
        mov.u64 %d2, s; add.s64 %d2, %d2, %d0; ld.shared.b32 %r0, [%d2]; st.global.b8 [%own], 0;""")
    array = np.zeros(2048, "i4")
    with counting() as counts:
        launch(module, 3, 64, array[-array.ctypes.data % 32 // 4 :])
    assert (counts.loads.requests, counts.loads.bytes, counts.loads.sectors) == (6, 6 * 128, 6 * sectors)
    assert (counts.stores.efficiency, counts.bank_conflict, counts.launches) == (0.25, conflict, 1)
