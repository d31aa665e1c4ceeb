"""How a function reports that it failed, and how a message shows the user's line."""

import os

from plait.ir.nodes import Site

_ALGORITHMS = os.path.join(os.path.dirname(os.path.dirname(__file__)), "algorithms", "")


class Fault(Exception):
    """Carries the exception that the user should see, and the place to show with it."""

    def __init__(self, error: BaseException, site: Site | None) -> None:
        super().__init__(error, site)
        self.error = error
        self.site = site


class Outgrown(Exception):
    """The inputs of this call break a premise of the function, which must be translated again. Nothing has run."""


def report(message: str, site: Site | None, hint: str = "") -> str:
    """The message, then the marked line, then each call that led to it, then what to do."""
    lines = [message]
    lead, site = "", _outside_algorithms(site)
    while site:
        text = site.text.lstrip()
        indent = len(site.text) - len(text)
        lines.append(f"  {lead}{_shortened(site.file)}:{site.line}, in {site.function}")
        lines.append(f"    {text}")
        lines.append(f"    {' ' * (site.start - indent)}{'^' * max(site.end - site.start, 1)}")
        site, lead = _outside_algorithms(site.caller), "called from "
    if hint:
        lines.append(f"  {hint}")
    return "\n".join(lines)


def users_site(site: Site | None) -> Site | None:
    """Within one of Plait's own algorithms, the call that has led there."""
    while site and site.caller and site.file.startswith(_ALGORITHMS):
        site = site.caller
    return site


def _outside_algorithms(site: Site | None) -> Site | None:
    site = users_site(site)
    return None if site and site.file.startswith(_ALGORITHMS) else site


def _shortened(file: str) -> str:
    try:
        here = os.path.join(os.getcwd(), "")
    except OSError:
        return file
    return file.removeprefix(here)
