"""Holds a kernel to the rule: it gives CPython's answer, or raises for a reason, or departs as the manual says."""

import math
import os
import re
import runpy
import tempfile
import traceback
import warnings
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np

import plait as pt
from plait.passes.core.tuning import Cpu
from tests.fuzz.python import departures
from tests.fuzz.python.departures import Array, Undecided
from tests.fuzz.python.programs import HEADER, generate
from tests.fuzz.ways import TARGETS
from tests.passes.watching import verifying

_REFUSALS = ("does not fit in", "integer type holds both", "`~` of a Python bool")
"""What a random function may be refused for. After the first, a branch that inputs decide is compiled on its own."""


def check(seed, tally: Counter):
    """What is wrong with the kernel of a seed, or None. `tally` counts how its calls end."""
    source, calls = generate(seed)
    settings = {"PLAIT_CACHE": "off", "PLAIT_TARGET": TARGETS[seed % len(TARGETS)]}
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, settings),
        mock.patch.multiple(Cpu, shortest_range=3, shortest_total=3),
        verifying(),
        np.errstate(all="ignore"),
        warnings.catch_warnings(action="ignore"),
    ):
        (path := Path(folder, f"case{seed}.py")).write_text(HEADER + source)
        function = runpy.run_path(str(path))["kernel"]
        exec(departures.compiled(source, "exec"), departing := dict(departures.NAMES))
        kernel, is_unsigned = pt.kernel(function), bool(re.search(r"uint64|2\*\*64|0x9E", f"{source}{calls[0]}"))
        for number, (setting, arguments) in enumerate(calls):
            function.__globals__["G"], departing["G"] = setting, departures.wrapped(setting)
            os.environ["PLAIT_TARGET"] = "interpreter" if number == 1 else settings["PLAIT_TARGET"]
            verdict = _judge(kernel, function, departing["kernel"], arguments, is_unsigned)
            if verdict.startswith("wrong"):
                return f"{source}\nG = {setting}\nkernel(*{arguments!r})\non {os.environ['PLAIT_TARGET']}, {verdict}"
            tally[verdict] += 1
            if verdict == "refused":
                break
    return None


def _judge(kernel, function, departing, arguments, is_unsigned):
    """If some path `is_unsigned`, a variable may be held in a uint64, and refuse a negative number from another."""
    departures.excuses.clear()
    departures.rounding.clear()
    try:
        allowed = _outcome(departing, arguments, wrap=True)
    except (Undecided, ArithmeticError, ValueError, TypeError):
        return "no answer"
    try:
        with np.errstate(divide="call", call=lambda *_: departures.excuses.add(ZeroDivisionError)):
            pythons = _outcome(function, arguments)
    except (ArithmeticError, ValueError, TypeError):
        pythons = None
    try:
        got = _outcome(kernel, arguments)
    except pt.CompileError as error:
        return "refused" if any(words in str(error) for words in _REFUSALS) else f"wrongly refused: {error}"
    except Exception as error:
        frames = {part for frame in traceback.extract_tb(error.__traceback__) for part in Path(frame.filename).parts}
        is_excused = pythons is None or type(error) in departures.excuses
        is_excused |= is_unsigned and "does not fit in uint64" in str(error)
        return "raised" if is_excused and not frames & {"frontend", "passes"} else f"wrong: {traceback.format_exc(-4)}"
    if pythons is not None and all(map(_same, got, pythons)):
        return "Python's answer"
    if departures.rounding:
        return "no answer"
    for position, (ours, theirs, departed) in enumerate(zip(got, pythons or allowed, allowed, strict=True)):
        if not (_same(ours, theirs) or _same(ours, departed)):
            return f"wrong: result {position} is {ours!r}, not {theirs!r} or {departed!r}"
    return "a listed departure"


def _outcome(function, arguments, *, wrap=False):
    """The results, and then the elements of the array that is written."""
    arguments = [np.copy(argument) if isinstance(argument, np.ndarray) else argument for argument in arguments]
    given = [Array(each) if isinstance(each, np.ndarray) else departures.wrapped(each) for each in arguments]
    results = function(*(given if wrap else arguments))
    return [*(result.value if wrap else result for result in results), *arguments[-1]]


def _same(a, b):
    """As numbers, exactly. Two floats must also agree in the sign of a zero."""
    x, y = (float(value) if departures.kind_of(value).is_float else int(value) for value in (a, b))
    if isinstance(x, float) and isinstance(y, float):
        return (math.isnan(x) and math.isnan(y)) or (x == y and math.copysign(1, x) == math.copysign(1, y))
    return x == y
