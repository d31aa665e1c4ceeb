"""Runs a case in the interpreter and compiled, and says how the two differ."""

import faulthandler
import itertools
import multiprocessing
import os
import runpy
import tempfile
import traceback
from collections import Counter
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np

import plait as pt
from plait.backend.cpu import pool, targets
from plait.passes.core.tuning import Cpu
from tests.fuzz.ways import REFERENCE
from tests.passes.watching import verifying

_PATIENCE = 120


class Fault(NamedTuple):
    kind: str
    """What stays the same while a case shrinks."""
    details: str


class Oracle:
    """Checks cases in another process, so that a crash or a hang is only one more fault."""

    def __init__(self):
        self.errors = Counter()
        """How many cases have ended, as they should, with each kind of error."""
        self._process = self._pipe = None

    def check(self, source, ways):
        """The `Fault` of a case in one of these ways of running it, or None."""
        if self._process is None:
            context = multiprocessing.get_context("spawn")
            self._pipe, theirs = context.Pipe()
            self._process = context.Process(target=_serve, args=(theirs,), daemon=True)
            self._process.start()
            theirs.close()
        self._pipe.send((source, ways))
        try:
            if self._pipe.poll(_PATIENCE):
                fault, error = self._pipe.recv()
                self.errors.update([error] if error else [])
                return fault
            fault = Fault("hang", f"no answer in {_PATIENCE} seconds")
        except (EOFError, ConnectionResetError):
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
    small = {"streamed_row": 16, "scatter_bytes": 2**17, "fewest_logged": 0, "least_records": 4}
    small |= {"stage_rows": 16, "stage_row_bytes": 64, "shortest_range": 3, "shortest_total": 3}
    mock.patch.multiple(Cpu, **small, some_threads=2, many_threads=3).start()
    for number in itertools.count():
        source, ways = pipe.recv()
        Cpu.chunk_work = 2**15 if len(source) % 3 else 16  # small chunks get copies, and the others logs
        with tempfile.TemporaryDirectory() as folder, verifying():
            path = Path(folder, f"case{number}.py")
            path.write_text(source)
            try:
                answer = _compare(runpy.run_path(str(path)), ways)
            except SyntaxError as error:  # shrinking can leave a `continue` without its loop
                answer = Fault("bad syntax", str(error)), None
        pipe.send(answer)


def _compare(case, ways):
    """The case's fault, and the error that it rightly ends with. Either may be None."""
    kernel = pt.kernel(case["kernel"])
    expected = {}
    for way in [REFERENCE, *ways]:
        try:
            outcome = way.outcome(kernel, case["calls"])
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1].name
            kind = f"{type(error).__name__} in {place}" + ("" if expected else " (interpreted)")
            return Fault(kind, f"{way}:\n{traceback.format_exc(limit=-6)}"), None
        expected = expected or outcome
        if outcome.get("error") != expected.get("error"):
            errors = f"{outcome.get('error')} in place of {expected.get('error')}"
            return Fault(errors, f"{way}: {errors}"), None
        for name, want in expected.items():
            if difference := _difference(np.asarray(outcome[name]), np.asarray(want)):
                return Fault("other bits", f"{way}, {name} {difference}"), None
    return None, expected.get("error")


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
