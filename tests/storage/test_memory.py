"""What fields take from the system and give back, and how they fare under limits, threads and fork."""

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


def output_of(script):
    """The words that a script prints in a process of its own."""
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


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
