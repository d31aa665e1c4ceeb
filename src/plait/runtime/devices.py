"""Where a kernel runs: on the device of its fields. Small NumPy arrays that it only reads go along with each call.

For a gradient, NumPy arrays of any size do, and come back if it writes them: the gradient by a number is such an array.
"""

from collections.abc import Container, Iterator, Sequence
from math import prod
from typing import Any

from plait.backend import cuda
from plait.frontend.limits import VECTOR_ELEMENTS
from plait.ir import Buffer, Fault, FieldParam, Function, Region
from plait.ir.operations import Access, Gradient, Parallel
from plait.ops import Vector
from plait.storage import Field, Word, may_overlap
from plait.storage.gpu import find_gpu
from plait.storage.gpu.views import sent


def listing(function: Function, target: str | None, device: str) -> Any:
    for field in function.fields:
        if field.type.gate().test == "length":
            raise ValueError(f"`{field.name}` has a dynamic level, which a GPU does not take; choose a CPU's target")
    return cuda.inspect_function(function, target or find_gpu(device))


class OnGpu:
    """Runs a function whose fields are on a GPU."""

    def __init__(self, function: Function, device: str, written: Container[int]) -> None:
        self._gpu = find_gpu(device)
        self._strangers = [field for field in function.fields if field.type.device != self._gpu.name]
        self._function = function
        gradients = function.body.find(Gradient)
        self._carries_all, outputs = bool(gradients), {array for op in gradients for array in op.outputs.values()}
        self._written = {field.position for field in self._strangers if field.position in written or field in outputs}
        data = set(_walked_over(function.body))
        for field in self._strangers:
            type = field.type
            is_plain = type.device == "cpu" and not type.sparse and type.unit == type.dtype.itemsize
            if not is_plain or (not self._carries_all and (field.position in written or field in data)):
                raise self._mixed(field)
        self._sent: dict[int, tuple[object, Field]] = {}
        """For each of those, its last contents and their copy."""
        self.program = cuda.Program(function, self._gpu)

    @property
    def takes_fields_as_they_are(self) -> bool:
        return not self._strangers

    def __call__(self, fields: Sequence[Field], values: Sequence[Vector]) -> list[Vector]:
        given = list(fields)
        for param in self._strangers:
            given[param.position] = self._copy_of(param, fields)
        results = self.program(given, values)
        for param in self._strangers:
            if param.position in self._written:
                fields[param.position][...] = given[param.position].to_numpy()
        for field in fields:
            if field._store.must_wait:
                self._gpu.synchronize()
                break
        return results

    def _copy_of(self, param: FieldParam, fields: Sequence[Field]) -> Field:
        """Sending waits for the GPU, so an array that has not changed is not sent again."""
        field, others = fields[param.position], (fields[each.position] for each in self._strangers if each is not param)
        if param.position in self._written and any(may_overlap(field, other) for other in others):
            raise self._mixed(param)
        if self._carries_all:
            return sent(field, self._gpu)
        if prod(field.shape + field.cell) > VECTOR_ELEMENTS:
            raise self._mixed(param)
        contents = field._words[Word.EXTENT :], field.to_numpy().tobytes()
        last = self._sent.get(param.position)
        if last is None or last[0] != contents:
            last = self._sent[param.position] = contents, sent(field, self._gpu)
        return last[1]

    def _mixed(self, stranger: FieldParam) -> Fault:
        home = next(field for field in self._function.fields if field.type.device == self._gpu.name)
        site = next(
            (
                op.site
                for op in self._function.body.walk()
                if stranger in op.operands or op.attrs.get("field") is stranger
            ),
            None,
        )
        advice = (
            f"a GPU takes no dynamic levels, so use {home.name}.to('cpu')"
            if stranger.type.gate().test == "length"
            else f"move it with pt.asfield({stranger.name}).to({self._gpu.name!r})"
        )
        places = f"`{stranger.name}` is on {stranger.type.device!r} and `{home.name}` on {self._gpu.name!r}"
        return Fault(ValueError(f"{places}, but a kernel runs on one device; {advice}"), site)


def _walked_over(region: Region) -> Iterator[Buffer]:
    """The fields that an outermost parallel loop goes through, which are data however small they are."""
    for loop in region.ops:
        if not isinstance(loop, Parallel):
            for inner in loop.regions:
                yield from _walked_over(inner)
            continue
        moving = set(loop.body.args)
        for op in loop.body.walk():
            if op.name in ("add", "sub", "mul", "shuffle") and not moving.isdisjoint(op.operands):
                moving.update(op.results)
            elif isinstance(op, Access) and not moving.isdisjoint(op.index):
                yield op.buffer
