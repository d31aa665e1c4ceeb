"""The disk cache is never stale, and no damage to it costs more than a compilation."""

import os
import shutil
import subprocess
import sys
import textwrap
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import plait as pt
from plait.backend import cache
from plait.backend.cpu import compiler, pool, targets
from plait.backend.cpu import program as loading
from plait.backend.llvm import generator

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions and signals")

SOURCE = """
    GAIN = 3

    def helper(v):
        return v + 1

    @pt.kernel
    def apply(x, n):
        total = 0.0
        for i in range(n):
            assert x[i] >= 0, f"{x[i]} is negative"
            total += helper(x[i]) * GAIN
        print("summed", n)
        return total
"""
X = np.arange(10, dtype=np.float32)
SCRIPT = f"""
import sys, numpy as np, plait as pt
{textwrap.dedent(SOURCE)}
print(apply(np.arange(10, dtype=np.float32), 10), "plait.passes.pipeline" in sys.modules)
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.delenv("PLAIT_TARGET", raising=False)
    pool.ready_pool()
    monkeypatch.setattr(cache, "_sources", lambda: b"these sources")
    monkeypatch.setenv("PLAIT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compiled(folder, monkeypatch):
    """The names of the functions that go through the passes."""
    names, lower = [], compiler.lower
    monkeypatch.setattr(compiler, "lower", lambda given, *rest: names.append(given.name) or lower(given, *rest))
    return names


@pytest.fixture
def start(folder, tmp_path):
    """Starts the script in a new process, with a copy of Plait that the test may edit."""
    shutil.copytree(Path(pt.__file__).parent, tmp_path / "plait")

    def start(prologue=""):
        script = tmp_path / f"main{len(prologue)}.py"
        if not script.exists():
            script.write_text(prologue + SCRIPT)
        return subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE, text=True)

    return start


def answer(process):
    return process.communicate()[0].splitlines()[-1]


def test_a_hit_skips_the_passes_and_speaks_of_the_current_source(program, compiled, capsys):
    assert program(SOURCE).apply(X, 10) == 165
    moved = program("    # moved down\n" + SOURCE.replace("summed", "added").replace("negative", "too low")).apply
    assert moved(X, 10) == 165
    assert capsys.readouterr().out == "summed 10\nadded 10\n"
    with pytest.raises(AssertionError, match=r"-1.0 is too low\s+sim.py:13"):
        moved(-X, 10)
    with pytest.raises(IndexError, match=r"(?s)x\[10\].*sim.py:13"):
        moved(X, 11)
    assert compiled == ["apply"]


def test_kernels_on_trees_and_tiles_are_cached(program, compiled):
    source = """
        @pt.kernel
        def mix(x, y, counts):
            for i, j in x:
                y[i + 1, j] = x[i, j] // 2
                counts[x[i, j]] += 1
                x.deactivate((i, j))
    """
    for is_first in True, False:
        x, y = (pt.field(pt.root.pointer("ij", 4).dense("ij", 8), np.int32) for _ in range(2))
        x[3, 3], counts = 6, pt.field(pt.root.dense("i", 2).dense("i", 4), np.int32)
        compiled.clear()
        program(source).mix(x, y, counts)
        assert (y[4, 3], counts[0], counts[6]) == (3, 63, 1)
        assert bool(compiled) is is_first


@pytest.mark.parametrize("old, new, expected", [("v + 1", "v + 2", 195), ("v + 1", "v - 1", 105), ("= 3", "= 4", 220)])
def test_an_edit_is_never_missed(program, compiled, old, new, expected):
    assert program(SOURCE).apply(X, 10) == 165
    assert program(SOURCE.replace(old, new)).apply(X, 10) == expected


def test_another_layout_cpu_or_version_has_its_own_entry(program, compiled, monkeypatch):
    host = targets.host()
    assert program(SOURCE).apply(X, 10) == program(SOURCE).apply(X[::-1], 10) == 165
    changes = [
        (generator, "LLVM_VERSION", (99, 0, 0)),
        (cache, "_sources", lambda: b"other sources"),
        (loading, "find_target", lambda *_, **__: replace(host, cpu="x86-64" if host.is_x86 else "generic")),
    ]
    for change in changes:
        monkeypatch.setattr(*change)
        assert program(SOURCE).apply(X, 10) == 165
    assert len(compiled) == 5


DAMAGE = {
    "empty": lambda data: b"",
    "truncated": lambda data: data[: len(data) // 2],
    "flipped": lambda data: data[:-99] + bytes([data[-99] ^ 1]) + data[-98:],
    "longer": lambda data: data + b"\0",
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_rebuilt(program, compiled, folder, damage):
    program(SOURCE).apply(X, 10)
    (entry,) = folder.iterdir()
    entry.write_bytes(DAMAGE[damage](entry.read_bytes()))
    assert program(SOURCE).apply(X, 10) == program(SOURCE).apply(X, 10) == 165
    assert len(compiled) == 2


def test_an_entry_under_another_name_is_ignored(folder):
    cache.write("a" * 64, b"code")
    shutil.copy(folder / f"{'a' * 64}.plait", folder / f"{'b' * 64}.plait")
    assert (cache.read("a" * 64), cache.read("b" * 64)) == (b"code", None)


@posix
def test_only_the_owner_can_have_written_an_entry(folder, monkeypatch):
    cache.write("a" * 64, b"code")
    (entry,) = folder.iterdir()
    assert (folder.stat().st_mode & 0o777, entry.stat().st_mode & 0o777) == (0o700, 0o600)
    with monkeypatch.context() as patch:
        patch.setattr(os, "geteuid", lambda: entry.stat().st_uid + 1)
        assert cache.read("a" * 64) is None
    entry.chmod(0o666)
    assert cache.read("a" * 64) is None


@pytest.mark.parametrize("trouble", ["a file in its place", "read-only", "off"])
def test_a_cache_that_cannot_be_written_costs_a_compilation(program, compiled, folder, monkeypatch, trouble):
    def refuse(path, flags):
        raise PermissionError(path)  # permissions alone would not stop the superuser

    if trouble == "off":
        monkeypatch.setenv("PLAIT_CACHE", "off")
    elif trouble == "read-only":
        monkeypatch.setattr(cache, "_open", refuse)
    else:
        folder.write_text("")
    assert program(SOURCE).apply(X, 10) == program(SOURCE).apply(X, 10) == 165
    assert (len(compiled), list(cache.entries())) == (2, [])


def test_the_entries_used_longest_ago_make_room_and_other_files_stay(folder, monkeypatch):
    monkeypatch.setattr(cache, "CAPACITY", 16 * 3500)
    keys = [f"a{number:063x}" for number in range(4)]
    for age, key in enumerate(keys[:3]):
        cache.write(key, bytes(1000))
        os.utime(folder / f"{key}.plait", (age, age))
    (folder / "a-note.plait").write_bytes(bytes(9999))
    cache.read(keys[0])
    cache.write(keys[3], bytes(1000))
    assert [cache.read(key) is not None for key in keys] == [True, False, True, True]
    cache.clear()
    assert os.listdir(folder) == ["a-note.plait"]


def test_racing_processes_agree_and_an_edit_of_plait_is_noticed(start, folder, tmp_path):
    assert {answer(process).split()[0] for process in [start() for _ in range(8)]} == {"165.0"}
    assert len(os.listdir(folder)) == 2  # the kernel and the thread pool
    assert answer(start()) == "165.0 False"
    with open(tmp_path / "plait" / "passes" / "pipeline.py", "a") as file:
        file.write("# edited\n")
    assert answer(start()) == "165.0 True"


@posix
def test_a_full_disk_and_a_kill_in_mid_write_leave_no_entry(start, folder):
    limit = "import resource, signal; resource.setrlimit(resource.RLIMIT_FSIZE, (512, 512))\n"
    limit = "import sys; sys.dont_write_bytecode = True\n" + limit
    assert answer(start(limit)) == "165.0 True"
    assert os.listdir(folder) == []
    fatal = "resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); signal.signal(signal.SIGXFSZ, signal.SIG_DFL)\n"
    killed = start(limit + fatal)
    killed.communicate()
    assert killed.returncode < 0
    assert [path.stat().st_size for path in folder.iterdir()] == [512]
    assert answer(start()) == "165.0 True"


def test_the_command_shows_and_clears_the_cache(folder):
    def plait(*words):
        return subprocess.run([sys.executable, "-m", "plait", *words], capture_output=True, text=True)

    cache.write("a" * 64, b"code")
    assert plait("cache").stdout == f"{folder}: 1 entry, 0.0 of 256 MiB\n"
    info = dict(line.split(maxsplit=1) for line in plait("info").stdout.splitlines())
    assert (info["plait"], info["numpy"], info["target"]) == (pt.__version__, np.__version__, "native")
    assert info["cpu"].startswith(targets.host().cpu)
    assert plait("cache", "purge").returncode == 2
    assert plait("cache", "clear").stdout.startswith(f"{folder}: 0 entries")
