"""Run the README's example and some quick tests on another system's Python, from Debian on x86-64.

    python tools/foreign.py windows    under Wine; needs the packages wine and wine64, and micromamba
    python tools/foreign.py arm        under QEMU; needs the package qemu-user

Further arguments go to pytest in place of the quick tests. Each Python is downloaded once, with its packages, into
plait-foreign in $XDG_CACHE_HOME or ~/.cache.
"""

import getpass
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "plait-foreign"

QUICK_TESTS = [
    "tests/backend/test_pool.py",
    "tests/backend/test_systems.py",
    "tests/frontend/test_made_arrays.py::test_what_is_returned_is_the_argument_or_a_view_of_it",
    "tests/runtime/test_launcher.py",
    "tests/storage/test_faults.py",
    "tests/storage/test_interrupts.py::test_ctrl_c_while_a_pool_grows_or_shrinks_loses_no_room",
    "tests/storage/test_interrupts.py::test_ctrl_c_while_a_kernel_asks_for_memory_is_raised_and_leaves_lists_whole",
    "tests/storage/test_memory.py",
    # A new process takes many seconds there, and QEMU neither keeps its address limits nor shows its true size.
    "-m=not own_process",
]
TEST_PACKAGES = ["pytest", "hypothesis", "colorama"]
"""Pytest needs colorama on Windows, which pip does not see from Linux."""


class Windows:
    """CPython from conda-forge, under Wine."""

    programs = ("wine", "micromamba")
    version = "3.11"
    """Later ones ask for things that Wine 8 lacks, such as `CopyFile2`."""
    wheels = ("win_amd64",)
    packages = "python/Lib/site-packages"

    def install(self, home: Path) -> None:
        options = ["--quiet", "--yes", "--platform=win-64", "--channel=conda-forge"]
        run("micromamba", "create", *options, "--prefix", home / "python", f"python={self.version}")

    def command(self, home: Path) -> list[str | Path]:
        settings = [f"WINEPREFIX={home / 'wine'}", "WINEDEBUG=-all", f"PYTHONPATH=Z:{ROOT / 'src'}"]
        # NumPy needs Microsoft's C library, which comes with this Python. Wine's debugger would hide a crash's status.
        settings.append("WINEDLLOVERRIDES=ucrtbase=native,builtin;winedbg.exe,mscoree,mshtml=")
        return ["env", *settings, "wine", home / "python" / "python.exe"]


class Arm:
    """Debian's own CPython for arm64, under QEMU."""

    programs = ("qemu-aarch64", "apt-get")
    wheels = ("manylinux_2_28_aarch64", "manylinux_2_27_aarch64", "manylinux2014_aarch64")
    packages = "root/usr/lib/python3/dist-packages"
    version = ""
    """Known once it is installed."""

    def install(self, home: Path) -> None:
        # With lists and a status of its own, apt neither needs root nor changes this machine.
        apt, root = home / "apt", home / "root"
        for folder in ("lists", "archives"):
            (apt / folder / "partial").mkdir(parents=True)
        (apt / "status").touch()
        settings = {"APT::Architecture": "arm64", "APT::Architectures": "arm64", "Dir::State::status": apt / "status"}
        settings |= {"Dir::State": apt, "Dir::Cache": apt, "APT::Sandbox::User": getpass.getuser()}
        apt_get = ["apt-get", "-qq", *(f"--option={name}={value}" for name, value in settings.items())]
        run(*apt_get, "update")
        run(*apt_get, "install", "--download-only", "--no-install-recommends", "python3", "libstdc++6")
        for package in apt.glob("archives/*.deb"):
            run("dpkg-deb", "--extract", package, root)
        shutil.rmtree(apt)
        if not (root / "lib").exists():
            (root / "lib").symlink_to("usr/lib")
        self.version = (root / "usr/bin/python3").resolve().name.removeprefix("python")

        # Python takes this script for its own program, so the processes that tests start run under QEMU too.
        script = root / "usr/bin/emulated"
        qemu = shlex.join(["qemu-aarch64", "-cpu", "cortex-a72", "-L", str(root), "-0", str(script)])
        script.write_text(f'#!/bin/sh\nexec {qemu} {shlex.quote(str(root / "usr/bin/python3"))} "$@"\n')
        script.chmod(0o755)

    def command(self, home: Path) -> list[str | Path]:
        return ["env", f"PYTHONPATH={ROOT / 'src'}", home / "root/usr/bin/emulated"]


SYSTEMS = {"windows": Windows(), "arm": Arm()}


def run(*command: str | Path, **options) -> None:
    subprocess.run(command, check=True, **options)


def set_up(system: Windows | Arm, home: Path) -> None:
    """Install the system's Python and Plait's dependencies, unless an earlier run has."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    requirements, stamp = [*project["dependencies"], *TEST_PACKAGES], home / "requirements.txt"
    if stamp.exists() and stamp.read_text().splitlines() == requirements:
        return
    shutil.rmtree(home, ignore_errors=True)
    home.mkdir(parents=True)
    system.install(home)
    options = ["-qq", "--no-compile", "--only-binary=:all:", f"--python-version={system.version}"]
    options += [f"--platform={tag}" for tag in system.wheels]
    run(sys.executable, "-m", "pip", "install", *options, "--target", home / system.packages, *requirements)
    stamp.write_text("\n".join(requirements))


def output_of(*command: str | Path) -> str:
    # Under Wine, Python fails to start on some kinds of standard stream, but never on pipes.
    done = subprocess.run(command, cwd=ROOT, input="", capture_output=True, text=True, errors="replace", timeout=900)
    if done.returncode:
        raise SystemExit(f"{done.stdout}{done.stderr}error: Python ended with the status {done.returncode}")
    return done.stdout


def check(python: list[str | Path], tests: list[str]) -> None:
    example = re.findall(r"^```python\n(.*?)^```", (ROOT / "README.md").read_text("utf-8"), re.M | re.S)[0]
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PLAIT_CACHE"] = folder
        (script := Path(folder, "example.py")).write_text(example, "utf-8")
        expected = output_of(sys.executable, script)
        for origin in ("compiled", "from the cache"):
            if (found := output_of(*python, script)) != expected:
                raise SystemExit(f"error: the example, {origin}, prints {found!r} there and {expected!r} here")
            print(f"the example, {origin}, prints {found.strip()} as it does here", flush=True)
        print(output_of(*python, "-m", "pytest", "--quiet", "-p", "no:cacheprovider", *tests))


def main(arguments: list[str]) -> None:
    if not arguments or arguments[0] not in SYSTEMS:
        raise SystemExit(__doc__)
    name, *tests = arguments
    system, home = SYSTEMS[name], CACHE / name
    if missing := [program for program in system.programs if not shutil.which(program)]:
        raise SystemExit(f"error: install {' and '.join(missing)} to run the tests on {name}")
    try:
        set_up(system, home)
        check(system.command(home), tests or QUICK_TESTS)
    except (OSError, subprocess.SubprocessError) as error:
        raise SystemExit(f"error: {error}") from None


if __name__ == "__main__":
    main(sys.argv[1:])
