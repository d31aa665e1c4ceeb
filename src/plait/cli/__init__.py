"""The `plait` command. Each subcommand has a file of its own, and loads what is slow only when it runs."""

from typing import Annotated

import typer

import plait
from plait.cli import _cache, _info, _layout, _show, _tree

__all__ = ["main"]

_app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_app.command("layout", epilog=_layout.EXAMPLES)(_layout.run)
_app.command("tree", epilog=_tree.EXAMPLES)(_tree.run)
_app.command("show")(_show.run)
_app.command("info")(_info.run)
_app.command("cache")(_cache.run)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"plait {plait.__version__}")
        raise typer.Exit


@_app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    """Plait: one loop, any memory layout, the same bits."""


def main() -> None:
    """Run the command on `sys.argv`, and exit with its status."""
    _app(prog_name="plait")
