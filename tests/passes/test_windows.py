"""Windows never touch memory that they may not, for every set of up to nine offsets."""

import itertools

import pytest

from plait.passes.memory.windows import read_windows, write_windows

SETS = [offsets for size in range(1, 10) for offsets in itertools.combinations(range(-2, 7), size)]


@pytest.mark.parametrize("width", [1, 4, 8])
@pytest.mark.parametrize("alignment", [1, 4, 6, 8])
def test_reads_cover_the_offsets_and_stay_in_the_buffer(width, alignment):
    for offsets in SETS:
        buffer = range(min(offsets) // alignment * alignment, (max(offsets) // alignment + 1) * alignment)
        windows = read_windows(offsets, width, alignment)
        touched = {place for window in windows for place in window}
        assert set(offsets) <= touched <= set(buffer)
        assert all(len(window) <= width for window in windows)


@pytest.mark.parametrize("width", [1, 4, 8])
def test_writes_touch_each_offset_once_and_nothing_else(width):
    for offsets in SETS:
        assert [place for window in write_windows(offsets, width) for place in window] == list(offsets)


def test_seven_lanes_of_a_block_are_one_whole_load():
    assert read_windows(range(1, 8), 8, 512) == [range(8)]
