"""How every subcommand fails."""

import sys
from typing import NoReturn

import typer

REFUSED = 1
"""The request was understood, and has no answer."""

BAD_INPUT = 2
"""The request was not understood. This is also the status for a wrong option."""


def fail(message: str, status: int) -> NoReturn:
    """Print `message` on standard error, and exit."""
    sys.stdout.flush()
    print(f"{'refused' if status == REFUSED else 'error'}: {message}", file=sys.stderr)
    raise typer.Exit(status)
