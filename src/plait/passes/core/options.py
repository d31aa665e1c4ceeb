"""What the passes know of the machine, and the report that they write for the user."""

from dataclasses import field, replace

from plait._lightclass import lightclass
from plait.ir import Site
from plait.ir.faults import users_site
from plait.ir.operations import Parallel


@lightclass
class Machine:
    register_bits: int
    has_ieee_minimum: bool
    """Whether one instruction gives IEEE 754-2019's minimum."""
    has_saturation: bool
    """Whether converting floats to integers saturates by itself."""
    has_wide_conversions: bool
    """Whether vectors of 64-bit integers convert to floats in one instruction."""
    has_permutes: bool
    """Whether one instruction picks any elements of 32 or 64 bits from two registers."""
    masked_itemsize: int
    """The smallest elements that masked loads and stores are quick for."""
    stream_from: int | None
    """The bytes that a loop must touch for its stores to go around the caches, if they can."""

    def for_loop(self, loop: Parallel) -> "Machine":
        """A loop whose order shows gets the same lanes on every CPU, and so gives the same bits."""
        return replace(self, register_bits=256) if self.register_bits > 32 and loop.shows_order else self


ANY_MACHINE = Machine(128, False, False, False, False, masked_itemsize=16, stream_from=None)
"""For code that does not depend on the machine: what is lowered for this one runs on all."""


@lightclass(frozen=False)
class Report:
    """Remarks on the user's lines, each once."""

    is_read: bool = True
    """If not, a pass need not work out what it would say."""
    remarks: dict[tuple[str, int], dict[str, None]] = field(default_factory=dict)
    sites: dict[tuple[str, int], Site] = field(default_factory=dict)

    def add(self, site: Site | None, remark: str) -> None:
        if (site := users_site(site)) is not None:
            self.sites.setdefault((site.file, site.line), site)
            self.remarks.setdefault((site.file, site.line), {})[remark] = None

    def __str__(self) -> str:
        lines = []
        for place, site in sorted(self.sites.items()):
            name = site.file.replace("\\", "/").rpartition("/")[2]
            lines.append(f"{name}:{site.line}  {site.text.strip()}")
            lines += (f"    {remark}" for remark in self.remarks[place])
        return "\n".join(lines) or "No parallel loop: all runs on one thread."
