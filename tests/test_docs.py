"""The examples in the README and the manual run, and print what they show."""

import contextlib
import doctest
import re
import sys
from pathlib import Path
from types import ModuleType

import pytest

from tests.gpu.driver import emulated, why_no_hardware

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```(python|pycon)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if BLOCK.search(page.read_text("utf-8"))
]


@pytest.fixture
def any_gpu():
    with emulated() if why_no_hardware() else contextlib.nullcontext():
        yield


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch, any_gpu):
    """A page's blocks run in order, in one module."""
    module = ModuleType("page")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.chdir(tmp_path)
    text = page.read_text("utf-8")
    for block in BLOCK.finditer(text):
        language, source = block.groups()
        line = text.count("\n", 0, block.start(2))
        if language == "python":
            # A kernel needs its source in a file. The padding keeps the page's line numbers.
            script = tmp_path / f"{page.stem}_{line}.py"
            script.write_text("\n" * line + source, "utf-8")
            exec(compile(script.read_text("utf-8"), script, "exec"), vars(module))
        else:
            session = doctest.DocTestParser().get_doctest(source, {}, f"{page.stem}_{line}", str(page), line)
            session.globs = vars(module)
            report = []
            runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
            assert not runner.run(session, out=report.append, clear_globs=False).failed, "".join(report)
