"""Signals, forks, exits and odd arrays: each gives the right answer or a clear error, and leaks nothing."""

import mmap
import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import plait as pt
from plait.backend.cpu import system

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and POSIX signals")
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's /proc and affinity")

PROLOGUE = """
import gc, multiprocessing, os, signal, sys, threading, time
import numpy as np, plait as pt

@pt.kernel
def increment(x):
    for p in x:
        x[p] += 1
    return x[0]

@pt.kernel
def endless(x):
    for i in x:
        while x[i] >= 0:
            x[i] = x[i] * 0.5 + 1

def works(*_):
    x = np.zeros(100_000)
    return [increment(x) for _ in range(3)] == [1, 2, 3] and bool(np.all(x == 3))

def start_endless(x):
    threading.Thread(target=endless, args=(x,), daemon=True).start()
    while not x.any():
        time.sleep(0.01)

def resident():
    gc.collect()
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
"""


@pytest.fixture
def script(tmp_path):
    """Runs text after the prologue in a new process with three threads, and gives the words that it prints."""

    def run(text, **variables):
        (tmp_path / "main.py").write_text(PROLOGUE + textwrap.dedent(text))
        environment = {**os.environ, "PLAIT_THREADS": "3", "PLAIT_TARGET": "", **variables}
        command = [sys.executable, "-W", "ignore::DeprecationWarning", tmp_path / "main.py"]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.split()

    return run


@posix
def test_ctrl_c_stops_every_kind_of_endless_kernel_and_the_next_call_works(script):
    text = """
        @pt.kernel
        def counted(n, m):
            total = np.int64(1)
            for i in range(n):
                for j in range(m):
                    total = total * 3 + i
            return total

        @pt.kernel
        def rows(x, n):
            for _ in range(n):
                for k in range(1, x.shape[0]):
                    x[k] += x[k - 1]

        @pt.kernel
        def long_rows(x, n):
            total = 0.5
            for _ in range(n):
                for k in range(1, x.shape[0]):
                    total = np.exp(np.sin(np.tan(total + x[k])))
            return total

        @pt.kernel
        def launches(x):
            while x[0] >= 0:
                for p in x:
                    x[p] = 1

        @pt.kernel
        def chatter(n):
            for i in range(n):
                print(end="")

        signal.signal(signal.SIGINT, signal.default_int_handler)
        stuck_last, tree = np.r_[np.full(99_999, -1.0), 0], pt.field(pt.root.pointer("i", 4).dense("i", 8))
        for kernel, short, long in [
            (endless, [-np.ones(9)], [stuck_last]),
            (counted, (1, 1), (1, 2**62)),
            (counted, (1, 1), (2**62, 0)),
            (counted, (1, 1), (2**62, 3)),
            (launches, [-np.ones(9)], [np.zeros(100_000)]),
            (rows, (np.zeros(9), 1), (np.zeros(100_000), 2**62)),
            (long_rows, (np.broadcast_to(0.5, 9), 1), (np.broadcast_to(0.5, 2**31 - 1), 2**62)),
            (chatter, [1], [2**62]),
            (endless, [tree], [tree]),
        ]:
            kernel(*short)
            if short[0] is tree:
                tree[9] = 0
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            try:
                kernel(*long)
            except KeyboardInterrupt:
                print(works())
        thread = threading.Thread(target=tree.clear)  # which needs the tree's lock
        thread.start()
        thread.join()
    """
    assert script(text) == ["True"] * 9


@posix
def test_a_signal_handler_runs_during_a_kernel_and_may_let_it_go_on(script):
    text = """
        calls = []

        def handler(*_):
            calls.append(works())
            if len(calls) == 2:
                raise TimeoutError
            signal.setitimer(signal.ITIMER_REAL, 0.01)

        works(), endless(-np.ones(9))
        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        try:
            endless(np.zeros(100_000))
        except TimeoutError:
            print(*calls)
    """
    assert script(text) == ["True", "True"]


def test_the_first_call_needs_no_thread_of_pythons(script):
    text = """
    def refuse(thread):
        print("asked")
        raise RuntimeError("can't start new thread")

    threading.Thread.start = refuse
    print(works())
    """
    assert script(text, PLAIT_CACHE="off") == ["asked", "True"]


@posix
def test_children_work_after_and_during_a_launch_and_the_parent_exits_in_one(script):
    text = """
        def in_child(method):
            with multiprocessing.get_context(method).Pool(1) as pool:
                return pool.apply(works)

        if __name__ == "__main__":
            print(works(), in_child("fork"), in_child("spawn"))
            start_endless(np.zeros(100_000))
            print(works(), in_child("fork"))
    """
    assert script(text) == ["True"] * 5


@posix
def test_children_work_while_another_thread_makes_the_first_call(script):
    text = """
        import faulthandler

        class Slow:
            # Holds up the first call in the middle of an import.
            def find_spec(self, name, *_):
                if name == "plait.passes.pipeline":
                    importing.set()
                    time.sleep(0.3)

        importing = threading.Event()
        sys.meta_path.insert(0, Slow())
        threading.Thread(target=works).start()
        importing.wait()
        if os.fork() == 0:
            faulthandler.dump_traceback_later(60, exit=True)
            print(works(), gc.isenabled())
        else:
            os.wait()
    """
    assert script(text, PLAIT_CACHE="off") == ["True", "True"]


def test_the_process_exits_while_other_threads_are_calling(script):
    text = """
        def forever():
            while works():
                pass

        print(works())
        for _ in range(4):
            threading.Thread(target=forever, daemon=True).start()
        works()
    """
    assert script(text) == ["True"]


@linux
def test_workers_follow_the_affinity_start_again_after_a_fork_and_fall_asleep(script):
    text = """
        def states():
            others = set(os.listdir("/proc/self/task")) - {str(os.getpid())}
            return [open(f"/proc/self/task/{task}/stat").read().rpartition(")")[2].split()[0] for task in others]

        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        print(pt.get_threads(), works())
        pt.set_threads(5)
        sys.stdout.flush()
        if os.fork() == 0:
            print(works(), len(states()))
            while set(states()) != {"S"}:
                time.sleep(0.01)
        else:
            os.wait()
    """
    assert script(text, PLAIT_THREADS="") == ["1", "True", "True", "4"]


@pytest.mark.parametrize(
    "membership, files, expected",
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "250000 100000"}, [3]),
        ("0::/unseen", {"cpu.max": "50000 100000\n"}, [1]),
        ("5:memory:/a\n4:cpu,cpuacct:/a", {"cpu/a/cpu.cfs_quota_us": "400\n", "cpu/a/cpu.cfs_period_us": "100"}, [4]),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, []),
        ("nonsense", {"cpu.max": "1 1"}, []),
    ],
)
def test_the_quotas_of_control_groups_are_found(tmp_path, membership, files, expected):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(system.quotas(tmp_path / "membership", tmp_path)) == expected


@linux
def test_memory_is_flat_over_a_million_calls_and_many_dropped_kernels(script):
    text = f"""
        def compile_some(numbers):
            for number in numbers:
                kernel = pt.kernel(lambda a: a + number)
                assert [kernel(1) for _ in range(3)] == [1 + number] * 3
                if number % 50 == 0:
                    gc.collect()  # a kernel's IR has cycles

        x = np.zeros(9)
        works(), compile_some(range(100))
        before = resident()
        for _ in range(10**6):
            increment(x)
        called = resident()
        compile_some(range(100, {os.environ.get("FAULT_KERNELS", 400)}))
        print(x[0], called - before, resident() - called)
    """
    count, by_calls, by_kernels = map(float, script(text, PLAIT_CACHE="off"))
    assert count == 10**6
    assert by_calls < 1 << 20
    assert by_kernels < 3 << 19


@pt.kernel
def double(x, y):
    for p in x:
        y[p] = 2 * x[p]


@pytest.mark.parametrize("step", [4, 5])
def test_unaligned_arrays_are_read_and_written(step):
    x, y = (np.ndarray(1000, np.float32, bytearray(5001), 1, (step,)) for _ in range(2))
    x[:] = np.arange(1000)
    for _ in range(3):
        y[:] = 0
        double(x, y)
        np.testing.assert_array_equal(y, 2 * np.arange(1000))


@linux
def test_indices_beyond_2_to_the_31_do_not_wrap():
    @pt.kernel
    def mark_end(x, count):
        for i in pt.grid(range(x.size - count, x.size)):
            x[i] = i % 251

    size = 2**32 + 1000
    x = np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE | 0x4000), np.uint8)  # MAP_NORESERVE: few pages are touched
    for _ in range(3):
        mark_end(x[:5000], 0)  # a guard program for small arrays must not take the large one
    mark_end(x, 2000)
    np.testing.assert_array_equal(x[-2000:], np.arange(size - 2000, size) % 251)
    assert not x[:5000].any()
    assert pt.sum(x[999 :: 2**20]) == x[999 :: 2**20].sum() > 0
    assert pt.sum(np.broadcast_to(np.uint8(1), 2**31 + 7)) == 2**31 + 7
