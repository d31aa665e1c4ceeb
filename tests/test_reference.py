"""The reference lists exactly the public names, and the manual's links lead somewhere."""

import importlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("name, column", [("plait", 1), ("plait.layout", 2), ("plait.vector", 2)])
def test_the_reference_lists_the_public_names(name, column):
    section = (ROOT / "docs/reference.md").read_text("utf-8").split(f"## `{name}`\n")[1].split("\n## ")[0]
    cells = [line.split("|")[column] for line in section.splitlines() if line.startswith("|")]
    listed = {word for cell in cells for word in re.findall(r"(?<![\w)])`(\w+)", cell)}
    module = importlib.import_module(name)
    assert listed == set(module.__all__)
    assert all(getattr(module, word) is not None for word in listed)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    text = re.sub(r"```.*?```|`[^`]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)# ]*)#?([^) ]*)", text):
        target = page.parent / path if path else page
        assert target.exists(), f"{page.name} links to {path}"
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
