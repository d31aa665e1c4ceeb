"""`plait cache`: show the disk cache, or clear it."""

from typing import Annotated

import typer

from plait.cli._exit import BAD_INPUT, REFUSED, fail


def run(
    action: Annotated[str, typer.Argument(metavar="[show|clear]", show_default=False)] = "show",
    clear: Annotated[bool, typer.Option("--clear", help="The same as `clear`.")] = False,
) -> None:
    """Show the disk cache of compiled kernels, or clear it."""
    from plait.backend import cache

    if action not in ("show", "clear"):
        fail(f"unknown action {action!r}; use show or clear", BAD_INPUT)
    if clear or action == "clear":
        cache.clear()
        if any(cache.entries()):
            fail(f"some entries in {cache.folder()} could not be removed; check its permissions", REFUSED)
    print(summary())


def summary() -> str:
    from plait.backend import cache

    if (folder := cache.folder()) is None:
        return "off (PLAIT_CACHE=off)"
    sizes = [status.st_size for _, status in cache.entries()]
    count = f"{len(sizes)} {'entry' if len(sizes) == 1 else 'entries'}"
    return f"{folder}: {count}, {sum(sizes) / 2**20:.1f} of {cache.CAPACITY >> 20} MiB"
