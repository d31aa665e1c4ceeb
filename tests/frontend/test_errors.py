"""Whatever is outside the language, or fails at run time, says where and what to do. The messages are golden.

Each case of `errors.txt` is the body of a kernel, then `--`, then its exception. To accept new messages, run with
UPDATE_GOLDEN=1 and read the difference.
"""

import os
import textwrap
import traceback
from pathlib import Path

import numpy as np
import pytest

import plait as pt

GOLDEN = Path(__file__).with_name("errors.txt")
CASES = {
    title: tuple(rest.split("--\n"))
    for title, rest in (case.split("\n", 1) for case in GOLDEN.read_text("utf-8").split("=== ")[1:])
}
HELPERS = """
import random
def scale(v):
    v[0] *= 2
def factorial(n):
    return 1 if n < 2 else n * factorial(n - 1)
def inverse(n):
    return 1 // n
class Box:
    size = 1
box = Box()
class Odd:
    def __getattr__(self, name): ...
"""


def failure(program, body):
    module = program(f"@pt.kernel\ndef f(x, counts, image, frozen, n):\n{textwrap.indent(body, '    ')}{HELPERS}")
    frozen = np.zeros(3)
    frozen.flags.writeable = False
    with pytest.raises(Exception) as caught:
        module.f(np.arange(8, dtype=np.float32), np.zeros(8, np.int32), np.zeros((40, 50), np.uint8), frozen, 0)
    return caught.value


@pytest.mark.parametrize("title", CASES)
def test_message(target, program, title):
    body, expected = CASES[title]
    error = failure(program, body)
    message = f"{type(error).__name__}: {error}\n\n"
    if os.environ.get("UPDATE_GOLDEN"):
        CASES[title] = body, expected = body, message
        GOLDEN.write_text("".join(f"=== {name}\n" + "--\n".join(case) for name, case in CASES.items()), "utf-8")
    assert message == expected


@pytest.mark.parametrize("body", ["x[9] = 1\n", "del x\n"])
def test_the_traceback_hides_the_compiler(target, program, body):
    error = failure(program, body)
    assert [frame.name for frame in traceback.extract_tb(error.__traceback__)] == ["failure", "_call"]
    assert error.__cause__ is None
    assert error.__context__ is None


def test_a_kernel_without_source():
    namespace = {}
    exec("def f(x):\n    return x", namespace)
    with pytest.raises(pt.CompileError) as caught:
        pt.kernel(namespace["f"])(1)
    assert str(caught.value) == (
        "cannot read the source of `f`, which was defined in <string>\n"
        "  Define it in a file, in IPython or in a notebook, rather than with exec() or at the plain prompt."
    )


def test_an_array_of_an_unknown_dtype():
    with pytest.raises(TypeError, match=r"cannot use `x` in a kernel: .*object"):
        pt.kernel(lambda x: x[0])(np.zeros(2, object))


@pytest.mark.parametrize(
    ("module", "words"), [("tables", "an Array object (np.asarray makes it"), ("dask.array.core", "map_kernel")]
)
def test_an_array_that_shares_no_memory_is_told_what_to_do(module, words):
    foreign = type("Array", (), {"__array__": lambda self: np.zeros(3), "__module__": module})
    with pytest.raises(pt.CompileError) as caught:
        pt.kernel(lambda x: x[0])(foreign())
    assert words in str(caught.value)


def test_the_next_call_works(target):
    @pt.kernel
    def gather(x, index, out):
        for i in out:
            out[i] = x[index[i]]

    x, out = np.arange(50.0), np.zeros(50)
    with pytest.raises(IndexError, match=r"x\[50\]"):
        gather(x, np.arange(1, 51), out)
    gather(x, np.arange(50), out)
    assert out.tolist() == x.tolist()
