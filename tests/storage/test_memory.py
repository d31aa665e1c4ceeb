"""What fields take from the system and give back, and how they fare under limits, threads and fork."""

import ctypes
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import plait as pt

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc and sets Linux's limits")

PRELUDE = """
import os, resource, signal, threading
import numpy as np
import plait as pt

def memory(column):
    with open("/proc/self/statm") as numbers:
        return int(numbers.read().split()[column]) * resource.getpagesize()

tree = pt.root.pointer("ijk", 64).dense("ijk", 8)
"""


@pt.kernel
def touch_rows(x, rows):
    for i, j in pt.grid(rows, 1024):
        x[32 * i, 32 * j] = 1


def output_of(script, tmp_path=None):
    """The words that a script prints in a process of its own. One with kernels needs a folder for its source."""
    source = PRELUDE + textwrap.dedent(script)
    if tmp_path:
        (tmp_path / "script.py").write_text(source)
    command = [sys.executable, *([tmp_path / "script.py"] if tmp_path else ["-c", source])]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


@pytest.mark.own_process
@linux_only
def test_a_tree_takes_little_more_than_its_blocks_and_gives_it_back():
    empty, full, nbytes, dropped = map(
        int,
        output_of("""
            start = memory(1)
            x, y = tree.place("f4", "f4")
            print(memory(1) - start)
            x[:256, :256, :128] = 1
            y.fill(2)
            print(memory(1) - start, x.nbytes + y.nbytes)
            del x, y
            print(memory(1) - start)
        """),
    )
    blocks = 2 * 256 * 256 * 128 * 4
    assert blocks <= nbytes < 1.03 * blocks
    assert 0.95 * blocks < full < 1.15 * blocks
    assert max(empty, dropped) < 0.1 * blocks


@pytest.mark.own_process
@linux_only
def test_memory_is_flat_over_cycles_of_filling_and_clearing():
    (growth,) = output_of("""
        x = tree.place("f4", background=1)
        for n in range(100):
            x[n * 4 : n * 4 + 64, :64, :64] = n
            x.clear()
            tree.place("f8")[:64, :64, :64] = 1
            if n == 5:
                start = memory(1)
        print(memory(1) - start)
    """)
    assert int(growth) < 8e6


@pytest.mark.own_process
@linux_only
def test_running_out_of_address_space_leaves_the_tree_valid():
    assert output_of("""
        resource.setrlimit(resource.RLIMIT_AS, (memory(0) + (200 << 20), resource.RLIM_INFINITY))
        x = tree.place("f4")
        x[1, 2, 3] = 4
        for attempt in (lambda: x.__setitem__(..., 1), lambda: x.dilate(500), lambda: pt.field(1 << 28)):
            try:
                attempt()
            except MemoryError:
                print("refused")
        try:
            for i in range(8, 512, 8):
                x.activate(np.ix_([i], range(0, 512, 8), range(0, 512, 8)))
        except MemoryError:
            print("full", x[1, 2, 3], x.is_active((i - 8, 0, 0)), x.is_active((i, 0, 0)))
        x.clear()
        x[500, 500, 500] = 5
        print(x[x.active()].sum())
    """) == ["refused"] * 3 + ["full", "4.0", "True", "False", "5.0"]


@pytest.mark.own_process
@linux_only
@pytest.mark.parametrize("limit", ["RLIMIT_AS", "RLIMIT_DATA"])
def test_under_a_limit_any_of_many_trees_can_take_the_memory_and_give_it_back(limit, tmp_path):
    script = f"""
        @pt.kernel
        def touch(x, rows):
            for i, j in pt.grid(rows, 1024):
                x[32 * i, 32 * j] = 1

        pt.set_threads(2)
        resource.setrlimit(resource.{limit}, (memory(0 if "AS" in "{limit}" else 5) + (1 << 30),) * 2)
        fields = [pt.root.pointer("ij", 1024).dense("ij", 32).place("f4") for _ in range(30)]
        for x in fields:
            x[5, 5] = 2
            touch(x, 0)
        for x in fields[0], fields[-1]:
            try:
                touch(x, 1024)
            except MemoryError:
                # The table takes 1,024 pages. Each thread may have activated blocks for 32 lanes and written none.
                print(x.nbytes > 600e6, x[5, 5], x[::32, ::32].sum() >= x.nbytes // 4096 - 1030 - 2 * 32)
            x.clear()
        x = fields[7]
        x[: 32 * 150 : 32, ::32] = 1
        print(x[::32, ::32].sum(), fields[8][5, 5])
    """
    assert output_of(script, tmp_path) == ["True", "2.0", "True"] * 2 + [str(150 * 1024.0), "2.0"]


@pytest.mark.own_process
@linux_only
def test_each_of_thousands_of_vast_trees_has_room_to_grow(tmp_path):
    script = """
        @pt.kernel
        def touch(x, side):
            for i, j in pt.grid(side, side):
                x[8 * i, 8 * j] = 1

        vast = pt.root.pointer("ij", 128).pointer("ij", 32).pointer("ij", 32).dense("ij", 8)
        fields = [vast.place("f4") for _ in range(5000)]
        for x in fields[0], fields[-1]:
            touch(x, 512)
            x[2**20 - 1, 0] = 1
            print(x._nodes.blocks_held, x._nodes.pools[0].capacity * 256 > 1e9)
    """
    assert output_of(script, tmp_path) == [str(2 + 512 * 512), "True"] * 2


@pytest.mark.own_process
@linux_only
def test_clearing_one_block_takes_no_memory_on_other_systems():
    growth, total = output_of("""
        import sys
        x = pt.root.pointer("ijk", 256).dense("ijk", 8).place("f4")
        x[1000, 0, 0] = 1
        start, sys.platform = memory(1), "darwin"
        x.clear()
        print(memory(1) - start, x[1000, 0, 0])
    """)
    assert int(growth) < 8e6
    assert total == "0.0"


@pytest.mark.skipif(sys.platform != "win32", reason="asks Windows which pages are committed")
def test_windows_commits_only_the_blocks_in_use():
    def committed():
        region = (ctypes.c_uint64 * 6)()  # MEMORY_BASIC_INFORMATION, whose fourth word is the size
        ctypes.windll.kernel32.VirtualQuery(ctypes.c_void_p(x._nodes.pools[0].address), region, ctypes.c_size_t(48))
        return region[3]

    x = pt.root.pointer("ij", 1024).dense("ij", 32).place("f4")
    assert committed() < 1e6
    touch_rows(x, 25)
    assert 100 << 20 < committed() < 200 << 20
    x.clear()
    assert committed() < 40e6


@pytest.mark.own_process
@linux_only
def test_a_forked_child_gets_its_own_tree_even_while_a_thread_holds_the_lock():
    assert output_of("""
        x = tree.place("f4")
        x[0, 0, 0] = 1
        holder = threading.Thread(target=x._nodes.lock.acquire)
        holder.start()
        holder.join()
        if os.fork() == 0:
            signal.alarm(60)
            x[0, 0, 0] += 1
            os._exit(int(x[0, 0, 0]))
        print(os.waitstatus_to_exitcode(os.wait()[1]), x._nodes.pools[0].nodes[1, 0])
    """) == ["2", "1.0"]


def test_clearing_a_large_pool_leaves_no_old_value():
    x = pt.root.pointer("ij", (1000, 333)).dense("i", 1025).place("u1")
    everything = np.ix_(range(0, 1025 * 1000, 1025), range(0, 333, 9))
    x.activate(everything)
    x.fill(7)
    x.clear()
    assert not x.is_active(everything).any()
    x.activate(everything)
    assert not x._nodes.pools[0].nodes[: x._nodes.blocks_used].any()


def test_a_pool_that_kernels_grow_holds_no_old_value_after_clearing():
    x = pt.root.pointer("ij", 1024).dense("ij", 32).place("f4")
    for rows in (12, 1, 14):
        touch_rows(x, rows)
        assert pt.sum(x) == rows * 1024
        x.fill(7)
        x.clear()


def test_narrow_reflects_the_room_reserved():
    assert pt.root.pointer("ijk", 64).dense("ijk", 8).place("f4")._type.narrow
    wide = pt.root.pointer("ijk", 256).dense("ijk", 8).place("u1")
    assert wide._type.narrow == (wide._nodes.pools[0].capacity * 512 < 2**31)


def test_threads_that_activate_together_lose_nothing():
    x = pt.root.pointer("i", 32).pointer("i", 32).dense("i", 8).place("i4", background=-1)

    def write(first):
        for start in range(first, 8192, 64):
            x[start : start + 57 : 8] = np.arange(start, start + 57, 8)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write, range(8)))
    assert x.to_numpy().tolist() == list(range(8192))
