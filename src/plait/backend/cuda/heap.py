"""The arrays that the serial code of one call makes on a GPU. What is left when the call ends is freed."""

from collections import Counter
from collections.abc import Callable, Sequence

from plait.storage import Field, FieldType, Gpu
from plait.storage.gpu.driver import Allocation
from plait.storage.made import Words, field_at, part_of


class Heap:
    """Its first three methods are the operations of `plait.ir.machine.Heap`."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self._blocks, self._references = gpu, dict[int, Allocation](), Counter[int]()

    def acquire(self, size: int) -> int:
        try:
            block = self._gpu.allocate(size)
        except MemoryError:
            return 0
        self._blocks[block.address], self._references[block.address] = block, 1
        return block.address

    def retain(self, address: int) -> None:
        self._references[address] += 1

    def release(self, address: int) -> None:
        self._references[address] -= 1
        if not self._references[address]:
            del self._blocks[address], self._references[address]

    def clear(self) -> None:
        self._blocks.clear()

    def returned(
        self, fields: Callable[[], Sequence[Field]], type: FieldType, held: int, data: int, words: Words
    ) -> Field:
        """An array that the function gives, in a block that is `held` or else in one of its fields."""
        if held:
            return field_at(data, self._blocks[held], type, words, gpu=self._gpu)
        return part_of(fields(), data, type, words, self._gpu)
