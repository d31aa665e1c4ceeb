"""The thread-value layouts of NVIDIA's copy instructions, and the swizzled tiles of shared memory that they fill."""

import re
from dataclasses import dataclass, field

from plait.errors import LayoutError
from plait.layout._algebra.recast import upcast
from plait.layout._layout import Layout, merged
from plait.layout._mma.mma_atoms import thread_value
from plait.layout._mma.names import TemplateName, bits_of_itemsize, bits_of_type, template_name, unknown
from plait.layout._swizzle import Swizzle
from plait.layout._trace import counted, silently, tracing

_ROW = 128
"""The bits in a row of the matrices that `ldmatrix` and `stmatrix` move. A matrix has 8 rows."""

_ONE_ELEMENT = Layout((1, 1), (0, 0))


@dataclass(frozen=True)
class CopyAtom:
    """One instruction: which of the bits that it moves each (thread, value) reads in `src` and writes in `dst`.

    `ref` is the side, the registers as a rule, to which the threads and values of a tiled copy refer.
    """

    src: Layout
    dst: Layout
    ref: Layout
    _itemsize: float | None = field(default=None, repr=False, compare=False)  # From `Copy_Atom<Op, half_t>` in text.

    def __str__(self) -> str:
        return f"src: {self.src}\ndst: {self.dst}\nref: {self.ref}"

    @property
    def _is_automatic(self) -> bool:
        """Whether the atom is one element of any type, which the compiler joins with its neighbours where it can."""
        return self.ref == _ONE_ELEMENT

    def _in_elements(self, bits: int) -> tuple[Layout, Layout, Layout]:
        """`src`, `dst` and `ref` for elements of `bits` bits."""
        if self._is_automatic:
            return self.src, self.dst, self.ref
        sides = self.src, self.dst, self.ref
        run = min(map(adjacent_values, sides))
        if run % bits:
            raise LayoutError(
                f"the copy atom keeps {run} adjacent bits together, which is no whole number of elements of {bits} "
                "bits.\nTry another atom; itemsize counts bytes."
            )
        with silently():
            src, dst, ref = (upcast(side, bits) for side in sides)
        return src, dst, ref


def adjacent_values(layout: Layout) -> int:
    """How many of a thread's first values lie next to each other."""
    size, stride = next(iter(merged(layout[1]._leaves)), (1, 1))
    return size if stride == 1 else 1


def copy_atom(name: str) -> CopyAtom:
    """The instruction that CUTLASS calls `name`, such as `UniversalCopy<uint128_t>` or `SM75_U32x4_LDSM_N`."""
    parsed = template_name(name)
    head = parsed.head
    atom = _of_thread(parsed) or _of_matrices(head) or _of_registers(head) or _of_tensor_memory(head)
    if atom is None:
        known = [*(f"{head}<uint128_t>" for head in _VECTORS), *_AUTOMATIC, *_MATRICES, "SM100_TMEM_LOAD_32dp32b8x"]
        raise unknown("copy atom", name, known, _FORMS)
    if trace := tracing():
        if atom._is_automatic:
            trace.say(f"{head} moves single elements, which the compiler joins into vectors.")
        else:
            trace.say(f"{head} moves {atom.ref.cosize} bits with {counted(atom.ref[0].size, 'thread')}.")
            for verb, side in (("reads", atom.src), ("writes", atom.dst)):
                trace.say(f"Each {verb} {side[1].size} bits, in runs of {adjacent_values(side)}: {side}.")
    return atom


_FORMS = (
    "The names have the forms UniversalCopy<uint128_t>, SM80_CP_ASYNC_CACHEALWAYS<uint128_t>, SM75_U32x4_LDSM_N, "
    "SM90_U16x8_STSM_T and SM100_TMEM_LOAD_32dp32b8x."
)
_VECTORS = {
    "UniversalCopy": None,
    **dict.fromkeys(["SM80_CP_ASYNC_CACHEALWAYS", "SM80_CP_ASYNC_CACHEALWAYS_ZFILL"], (32, 64, 128)),
    **dict.fromkeys(["SM80_CP_ASYNC_CACHEGLOBAL", "SM80_CP_ASYNC_CACHEGLOBAL_ZFILL"], (128,)),
}
"""The copies of one vector by one thread, and the widths that each allows."""

_AUTOMATIC = ("DefaultCopy", "AutoVectorizingCopy", "AutoVectorizingCopyWithAssumedAlignment")


def _of_thread(name: TemplateName) -> CopyAtom | None:
    """An instruction with which one thread moves one vector."""
    if name.head in _AUTOMATIC:
        return CopyAtom(_ONE_ELEMENT, _ONE_ELEMENT, _ONE_ELEMENT)
    if re.fullmatch("SM100_(LOAD|STORE)_256bit_CACHE_NOALLOCATION", name.head):
        bits = 256
    elif name.head in _VECTORS:
        widths = set(map(bits_of_type, name.arguments))
        if len(widths) != 1:
            raise LayoutError(f"{name.head} needs the one type that it moves, as in {name.head}<uint128_t>")
        [bits], allowed = widths, _VECTORS[name.head]
        if allowed and bits not in allowed:
            raise LayoutError(f"{name.head} moves {' or '.join(map(str, allowed))} bits, not {bits}")
    else:
        return None
    vector = Layout((1, bits), (0, 1))
    return CopyAtom(vector, vector, vector)


_MATRICES = {
    **{f"{head}_U32x{n}_{op}_N": (n, 32) for head, op in [("SM75", "LDSM"), ("SM90", "STSM")] for n in (1, 2, 4)},
    **{f"{head}_U16x{2 * n}_{op}_T": (n, 16) for head, op in [("SM75", "LDSM"), ("SM90", "STSM")] for n in (1, 2, 4)},
    **{f"SM100_SU{bits}_DU8x16_x{n}_LDSM_N": (n, 32) for bits in (4, 6) for n in (1, 2, 4)},
    **{f"SM100_U8x{4 * n}_LDSM_T": (n, 8) for n in (2, 4)},
    **{f"SM100_U8x{4 * n}_STSM_T": (n, 8) for n in (1, 2, 4)},
}
"""For each `ldmatrix` and `stmatrix`, its matrices and the bits that stay together: under 32, it transposes."""


def _of_matrices(head: str) -> CopyAtom | None:
    """In shared memory each thread points at a row. In registers each holds 32 bits of every matrix."""
    if head not in _MATRICES:
        return None
    count, unit = _MATRICES[head]
    rows, matrices = [(8 * count, _ROW), (4 // count, 0)], (count, 8 * _ROW)
    if head.startswith("SM100_U8") and "LDSM" in head:
        rows = [(2, _ROW), (2, 8 * _ROW), (4, 2 * _ROW), (2, 16 * _ROW * (count == 4))]
    shared = thread_value(rows, [(_ROW, 1)])
    if unit == 32:
        registers = thread_value([(32, 32)], [(32, 1), matrices])
    else:
        registers = thread_value([(4, 2 * _ROW), (8, unit)], [(unit, 1), (2, _ROW), (16 // unit, 64), matrices])
    return CopyAtom(shared, registers, registers) if "LDSM" in head else CopyAtom(registers, shared, registers)


def _of_registers(head: str) -> CopyAtom | None:
    """An exchange inside a warp. CuTe describes `movmatrix` as a plain copy, though it transposes."""
    if head == "SM75_U32x1_MOVM_T":
        src = dst = Layout((32, 32), (32, 1))
    elif match := re.fullmatch("SM50_Shuffle_U32_2x2Trans_XOR([14])", head):
        apart = int(match[1])  # Two threads this far apart transpose their two registers each.
        src = Layout((32, 64), (64, 1))
        dst = thread_value([(apart, 64), (2, 32), (16 // apart, 128 * apart)], [(32, 1), (2, 64 * apart)])
    else:
        return None
    return CopyAtom(src, dst, src)


def _of_tensor_memory(head: str) -> CopyAtom | None:
    """A `tcgen05.ld` or `tcgen05.st`: a warp moves some rows ("data paths") of tensor memory, and sees all of them."""
    match = re.fullmatch(
        r"SM100_TMEM_(LOAD|LOAD_STAT|STORE)_(16dp(?:256|128|64|32)|32dp32)b(1|2|4|8|16|32|64|128)x(_16b)?", head
    )
    if not match:
        return None
    (rows, unit), repeats = map(int, match[2].split("dp")), int(match[3])
    width = repeats * max(unit, 1024 // rows)  # the bits of a row
    if rows * width > 32 * 128 * 32:  # A thread can name 128 registers.
        return None
    if unit >= 128:
        registers = thread_value([(4, unit // 4), (8, width)], [(unit // 4, 1), (2, 8 * width), (repeats, unit)])
    elif unit == 64:
        registers = thread_value([(2, 8 * width), (2, 32), (8, width)], [(32, 1), (repeats, unit)])
    else:
        registers = thread_value([(rows, width), (32 // rows, 32 * repeats)], [(32 * repeats, 1)])
    memory = Layout((32, rows * width), (0, 1))
    return CopyAtom(memory, registers, memory) if "LOAD" in head else CopyAtom(registers, memory, memory)


_TILES = {
    **{
        f"Layout_{major}_{kind}_Atom": Swizzle(bits, 4, 3)
        for major in ("K", "MN")
        for bits, kind in enumerate(["INTER", "SW32", "SW64", "SW128"])
    },
    "Layout_MN_SW128_32B_Atom": Swizzle(2, 5, 2),
}
"""The swizzle, of bytes, of each tile that the tensor cores can read from shared memory."""


def smem_atom(name: str, *, itemsize: float) -> Layout:
    """The tile that CUTLASS calls `name`, such as `Layout_K_SW128_Atom`, with its swizzle in elements."""
    parsed, bits = template_name(name), bits_of_itemsize(itemsize)
    if parsed.head not in _TILES:
        raise unknown("shared-memory atom", name, _TILES, f"The atoms are {', '.join(_TILES)}.")
    if any(bits_of_type(argument) != bits for argument in parsed.arguments):
        raise LayoutError(f"the type in {name[:100]} does not have the itemsize {itemsize}")
    if _ROW % bits:
        raise LayoutError(f"itemsize is the bytes of an element, and must be a power of two up to 16, not {itemsize}")
    of_bytes = _TILES[parsed.head]
    lines, width = 1 << of_bytes.shift, (8 << of_bytes.base + of_bytes.bits) // bits
    swizzle = of_bytes._on_elements(bits) if of_bytes.bits else None
    is_k_major = "_K_" in parsed.head
    shape, stride = ((lines, width), (width, 1)) if is_k_major else ((width, lines), (1, width))
    if trace := tracing():
        along = "K, mode 1" if is_k_major else "M or N, mode 0"
        trace.say(f"The tile has {lines} lines of {width * bits // 8} bytes, each of {width} elements along {along}.")
        if swizzle:
            trace.say(f"CuTe swizzles its bytes with {of_bytes}. On elements of {bits} bits, that is {swizzle}.")
    return Layout(shape, stride, swizzle=swizzle)
