"""Fixtures for every test package."""

import contextlib
import importlib.util
import itertools
import re
import tempfile
import textwrap
import types

import pytest

from tests.gpu.driver import emulated, why_no_hardware
from tests.gpu.mirror import mirrored

_numbers = itertools.count()


def pytest_configure(config):
    """Give the whole run, with the processes that it starts, a disk cache of its own."""
    folder, environment = tempfile.TemporaryDirectory(prefix="plait-cache-"), pytest.MonkeyPatch()
    environment.setenv("PLAIT_CACHE", folder.name)
    config.add_cleanup(folder.cleanup)
    config.add_cleanup(environment.undo)


def pytest_addoption(parser):
    parser.addoption("--emulate-gpu", action="store_true", help="also run the tests of the language on the emulator")


def pytest_generate_tests(metafunc):
    for fixture, cpus in {"target": ["interpreter", "native"], "machine": ["native"]}.items():
        if fixture in metafunc.fixturenames and not _is_parameter(metafunc, fixture):
            is_emulated = metafunc.config.getoption("--emulate-gpu")
            gpus = ["emulated-gpu"] if is_emulated else [] if why_no_hardware() else ["gpu"]
            params = [*cpus, *(pytest.param(name, marks=pytest.mark.gpu) for name in gpus)]
            metafunc.parametrize(fixture, params, indirect=True)


def _is_parameter(metafunc, name):
    marks = metafunc.definition.iter_markers("parametrize")
    return any(name in re.split(r"\W+", str(mark.args[0])) for mark in marks)


@contextlib.contextmanager
def _running_on(name, monkeypatch):
    if name.endswith("gpu"):
        with contextlib.nullcontext() if name == "gpu" else emulated(), mirrored():
            yield name
    else:
        monkeypatch.setenv("PLAIT_TARGET", name)
        yield name


@pytest.fixture
def target(request, monkeypatch):
    """Run the test on the reference interpreter, as machine code, and on a GPU if there is one."""
    with _running_on(request.param, monkeypatch) as name:
        yield name


@pytest.fixture
def machine(request, monkeypatch):
    """The same without the interpreter."""
    with _running_on(request.param, monkeypatch) as name:
        yield name


@pytest.fixture
def interpreter(monkeypatch):
    """Run the test on the reference interpreter alone."""
    monkeypatch.setenv("PLAIT_TARGET", "interpreter")


@pytest.fixture
def program(tmp_path, monkeypatch):
    """Makes a module of source text, as `sim.py` in the working directory. Line 1 imports np, math and pt."""

    def load(text: str) -> types.ModuleType:
        folder = tmp_path / str(next(_numbers))
        folder.mkdir()
        monkeypatch.chdir(folder)
        path = folder / "sim.py"
        path.write_text("import math, numpy as np, plait as pt\n" + textwrap.dedent(text).lstrip("\n"), "utf-8")
        spec = importlib.util.spec_from_file_location("sim", path)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    return load
