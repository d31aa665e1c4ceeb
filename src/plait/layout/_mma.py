"""The thread-value layouts of NVIDIA's matrix multiply-accumulate instructions, under CUTLASS's names."""

from dataclasses import dataclass
from difflib import get_close_matches

from plait.errors import LayoutError
from plait.layout._errors import ArgumentError
from plait.layout._layout import Layout, packed
from plait.layout._tuples import described, text


@dataclass(frozen=True)
class MmaAtom:
    """One instruction: its (m, n, k), and which element each (thread, value) holds.

    The layouts give a column-major index in M x K for `a`, in N x K for `b`, and in M x N for `c`.
    """

    shape: tuple[int, int, int]
    a: Layout
    b: Layout
    c: Layout

    def __str__(self) -> str:
        return f"shape: {text(self.shape)}\na: {self.a}\nb: {self.b}\nc: {self.c}"


def _fragment(rows: int, columns: int, run: int, warps: int = 1) -> Layout:
    """The pattern of Turing and later: four threads share a row, and each holds `run` adjacent elements of it.

    A warp thus covers 8 rows of `4 * run` columns, and further values repeat that downwards, then to the right.
    """
    threads = [(4, run * rows), (8, 1), (warps, 16)]
    values = [(run, rows), (rows // warps // 8, 8), (columns // (4 * run), 4 * run * rows)]
    both = [[leaf for leaf in mode if leaf[0] > 1] for mode in (threads, values)]
    return Layout(*zip(*map(packed, both), strict=True))


def _warp(m: int, n: int, k: int, bits: int) -> MmaAtom:
    """An `mma.sync` of one warp on inputs of `bits` bits, of which a 32-bit register holds several."""
    run = max(32 // bits, 1)
    return MmaAtom((m, n, k), _fragment(m, k, run), _fragment(n, k, run), _fragment(m, n, 2))


def _warpgroup(n: int, *, a_in_registers: bool) -> MmaAtom:
    """A `wgmma` of four warps on 16-bit inputs. Every thread sees all of an operand that is in shared memory."""

    def shared(rows: int) -> Layout:
        return Layout((128, (rows, 16)), (0, (1, rows)))

    a = _fragment(64, 16, 2, warps=4) if a_in_registers else shared(64)
    return MmaAtom((64, n, 16), a, shared(n), _fragment(64, n, 2, warps=4))


def _volta(inputs: Layout, accumulator: Layout) -> MmaAtom:
    """An instruction of a quadpair: its threads 0 to 7 are lanes 0 to 3 and 16 to 19."""
    return MmaAtom((8, 8, 4), inputs, inputs, accumulator)


_ROW_EACH = Layout((8, 4))
_VOLTA_F32 = Layout(((2, 2, 2), (2, 2, 2)), ((1, 16, 4), (8, 2, 32)))

_ATOMS = {
    "SM70_8x8x4_F32F16F16F32_TN": _volta(_ROW_EACH, _VOLTA_F32),
    "SM70_8x8x4_F32F16F16F32_NT": _volta(Layout(((4, 2), 4), ((8, 4), 1)), _VOLTA_F32),
    "SM70_8x8x4_F16F16F16F16_TN": _volta(_ROW_EACH, Layout((8, 8))),
    "SM75_16x8x8_F32F16F16F32_TN": _warp(16, 8, 8, bits=16),
    "SM75_8x8x16_S32S8S8S32_TN": _warp(8, 8, 16, bits=8),
    "SM80_16x8x8_F32F16F16F32_TN": _warp(16, 8, 8, bits=16),
    "SM80_16x8x16_F16F16F16F16_TN": _warp(16, 8, 16, bits=16),
    "SM80_16x8x16_F32F16F16F32_TN": _warp(16, 8, 16, bits=16),
    "SM80_16x8x16_F32BF16BF16F32_TN": _warp(16, 8, 16, bits=16),
    "SM80_16x8x8_F32TF32TF32F32_TN": _warp(16, 8, 8, bits=32),
    "SM80_16x8x32_S32S8S8S32_TN": _warp(16, 8, 32, bits=8),
    "SM80_8x8x4_F64F64F64F64_TN": _warp(8, 8, 4, bits=64),
    "SM90_16x8x8_F64F64F64F64_TN": _warp(16, 8, 8, bits=64),
    "SM90_64x64x16_F32F16F16_SS": _warpgroup(64, a_in_registers=False),
    "SM90_64x128x16_F32BF16BF16_RS": _warpgroup(128, a_in_registers=True),
    "SM90_64x256x16_F32F16F16_SS": _warpgroup(256, a_in_registers=False),
}


def mma_atom(name: str) -> MmaAtom:
    """The instruction that CUTLASS calls `name`, such as `SM80_16x8x16_F32F16F16F32_TN`."""
    if not isinstance(name, str):
        raise ArgumentError(f"an atom's name must be text, not {described(name)}")
    if name not in _ATOMS:
        nearest = "".join(f"Did you mean {match}? " for match in get_close_matches(name[:100], _ATOMS, n=1))
        raise LayoutError(f"there is no MMA atom {name[:100]!r}.\n{nearest}The atoms are {', '.join(_ATOMS)}.")
    return _ATOMS[name]
