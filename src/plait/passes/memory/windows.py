"""Which stretches of memory to touch for elements at constant offsets."""

from collections.abc import Sequence


def read_windows(offsets: Sequence[int], width: int, alignment: int) -> list[range]:
    """Cover the offsets with few loads of at most `width` elements.

    A window stays between the lowest and the highest offset, which lie in one buffer. Only if the buffer is made of
    whole stretches of `alignment` elements may it grow to a power of two inside one of those.
    """
    wanted = sorted(set(offsets))
    windows: list[range] = []
    for offset in wanted:
        if windows and offset in windows[-1]:
            continue
        last = max(other for other in wanted if other < offset + width)
        length = 1 << (last - offset).bit_length()
        start = offset // length * length
        if alignment % length == 0 and last < start + length:
            windows.append(range(start, start + length))
        elif wanted[-1] - wanted[0] + 1 >= length:
            start = min(offset, wanted[-1] + 1 - length)
            windows.append(range(start, start + length))
        else:
            windows.append(range(offset, last + 1))
    return windows


def write_windows(offsets: Sequence[int], width: int) -> list[range]:
    """Cover exactly the offsets, with stores of at most `width` consecutive elements."""
    windows: list[range] = []
    for offset in sorted(set(offsets)):
        if windows and windows[-1].stop == offset and len(windows[-1]) < width:
            windows[-1] = range(windows[-1].start, offset + 1)
        else:
            windows.append(range(offset, offset + 1))
    return windows
