"""Load `trees.ll`, for the first kernel that may activate a block."""

from collections.abc import Mapping
from functools import cache

from plait.backend.cpu import jit, objects
from plait.backend.cpu.pool import keep_forever, ready_pool
from plait.storage.fieldtype import STRETCH, Header

SERVICES = ("plait_activate",)


def text() -> str:
    positions = {f"header_{word.name}".lower(): word.value for word in Header}
    return jit.read_text("trees.ll", positions | {"stretch": STRETCH})


@cache
def services() -> Mapping[str, int]:
    library = jit.load(objects.of_text(text()), ready_pool().services, SERVICES)
    keep_forever(library)
    return library
