"""Runs a case in the interpreter and compiled, and says how the two differ."""

import faulthandler
import itertools
import multiprocessing
import os
import platform
import runpy
import tempfile
import traceback
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np

import plait as pt
from plait.backend.cpu import pool, targets
from plait.passes.loops import walk
from tests.fuzz.inputs import Inputs

X86 = platform.machine().lower() in ("x86_64", "amd64")
SETTINGS = [("native", 1), ("native", 2), ("native", 3), *([("x86-64-v2", 1), ("x86-64-v2", 3)] if X86 else [])]
"""The targets and thread counts that must all give the interpreter's bits."""

EXPECTED_ERRORS = (IndexError, ZeroDivisionError, AssertionError)
_PATIENCE = 120


class Fault(NamedTuple):
    kind: str
    """What stays the same while a case shrinks."""
    details: str


class Oracle:
    """Checks cases in another process, so that a crash or a hang is only one more fault."""

    def __init__(self):
        self._process = self._pipe = None

    def check(self, source):
        """The `Fault` of a case, or None."""
        if self._process is None:
            context = multiprocessing.get_context("spawn")
            self._pipe, theirs = context.Pipe()
            self._process = context.Process(target=_serve, args=(theirs,), daemon=True)
            self._process.start()
            theirs.close()
        self._pipe.send(source)
        try:
            if self._pipe.poll(_PATIENCE):
                return self._pipe.recv()
            fault = Fault("hang", f"no answer in {_PATIENCE} seconds")
        except EOFError:
            self._process.join()
            fault = Fault(
                f"crash {self._process.exitcode}", f"the process died with the status {self._process.exitcode}"
            )
        self.close()
        return fault

    def close(self):
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._pipe.close()
            self._process = None


def _serve(pipe):
    faulthandler.enable()
    os.environ["PLAIT_CACHE"] = "off"
    # Cases are small, so scale down the sizes from which loops are cut into tasks and stores go around the caches.
    pool.set_grain(1)
    mock.patch.object(targets, "last_cache_bytes", lambda: 512).start()
    mock.patch.object(walk, "_LONG_ROW", 16).start()
    for number in itertools.count():
        source = pipe.recv()
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"case{number}.py")
            path.write_text(source)
            try:
                fault = _compare(runpy.run_path(str(path)))
            except SyntaxError as error:  # shrinking can leave a `continue` without its loop
                fault = Fault("bad syntax", str(error))
        pipe.send(fault)


def _compare(case):
    kernel = pt.kernel(case["kernel"])
    expected = None
    for target, threads in [("interpreter", 1), *SETTINGS]:
        os.environ["PLAIT_TARGET"] = target
        pt.set_threads(threads)
        where = f"on {target} with {threads} threads"
        try:
            outcome = _outcome(kernel, case["calls"])
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1].name
            kind = f"{type(error).__name__} in {place}" + (" (interpreted)" if expected is None else "")
            return Fault(kind, f"{where}:\n{traceback.format_exc(limit=-6)}")
        expected = expected or outcome
        if outcome.get("error") != expected.get("error"):
            errors = f"{outcome.get('error')} in place of {expected.get('error')}"
            return Fault(errors, f"{where}: {errors}")
        for name, want in expected.items():
            if difference := _difference(np.asarray(outcome[name]), np.asarray(want)):
                return Fault("other bits", f"{where}, {name} {difference}")
    return None


def _outcome(kernel, calls):
    """All that a run leaves behind, by name. After an error the fields' values are unspecified."""
    make, found = Inputs(), {}
    for number, arguments in enumerate(calls(make)):
        try:
            results = kernel(*arguments)
        except EXPECTED_ERRORS as error:
            if not _is_the_kernels(error):
                raise
            return {"error": type(error).__name__}
        for n, result in enumerate(results if isinstance(results, tuple) else [results]):
            found[f"result {n} of call {number}"] = 0 if result is None else result
    for n, argument in enumerate(arguments):
        found[f"argument {n}"] = np.array(argument)
        if isinstance(argument, pt.Field):
            found[f"the active cells of argument {n}"] = argument.active()
    return found | {f"buffer {n}, gaps included,": buffer for n, buffer in enumerate(make.buffers)}


def _is_the_kernels(error):
    """Whether an error is one that the kernel raised, and not a slip of the compiler's of the same type."""
    frames = traceback.extract_tb(error.__traceback__)
    return not any({"frontend", "passes"} & set(Path(frame.filename).parts) for frame in frames)


def _difference(got, want):
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return f"is {got.dtype} of shape {got.shape}, not {want.dtype} of shape {want.shape}"
    if got.tobytes() == want.tobytes():
        return None
    bits = f"u{got.itemsize}"
    wrong = np.argwhere((got.view(bits) != want.view(bits)) & ~((got != got) & (want != want)))
    if len(wrong) == 0:
        return None
    first = tuple(wrong[0].tolist())
    return f"differs in {len(wrong)} of {got.size} elements, first at {first}: {got[first]!r}, not {want[first]!r}"
