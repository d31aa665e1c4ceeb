"""How a running function reports that it failed."""

from plait.ir.nodes import Site


class Fault(Exception):
    """Carries the exception that the user should see, and the place to show with it."""

    def __init__(self, error: BaseException, site: Site | None) -> None:
        super().__init__(error, site)
        self.error = error
        self.site = site
