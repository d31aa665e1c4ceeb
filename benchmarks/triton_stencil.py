"""The dense stencil in Triton, which tries several tiles for each size and keeps the quickest."""

import triton
import triton.language as tl

TILES = [(1, 1, 512), (1, 4, 256), (1, 8, 128), (1, 16, 64), (2, 4, 128), (4, 4, 64), (2, 2, 256), (4, 4, 128)]
CONFIGS = [triton.Config({"DI": i, "DJ": j, "DK": k}, num_warps=warps) for i, j, k in TILES for warps in (4, 8)]


@triton.autotune(CONFIGS, key=["ni", "nj", "nk"])
@triton.jit
def kernel(x, y, ni, nj, nk, DI: tl.constexpr, DJ: tl.constexpr, DK: tl.constexpr):
    i = (tl.program_id(2) * DI + tl.arange(0, DI))[:, None, None]
    j = (tl.program_id(1) * DJ + tl.arange(0, DJ))[None, :, None]
    k = (tl.program_id(0) * DK + tl.arange(0, DK))[None, None, :]
    inside = (i < ni) & (j < nj) & (k < nk)
    at = (i * nj + j) * nk + k
    total = tl.load(x + at - nj * nk, inside & (i > 0), 0.0) + tl.load(x + at + nj * nk, inside & (i < ni - 1), 0.0)
    total += tl.load(x + at - nk, inside & (j > 0), 0.0)
    total += tl.load(x + at + nk, inside & (j < nj - 1), 0.0)
    total += tl.load(x + at - 1, inside & (k > 0), 0.0)
    total += tl.load(x + at + 1, inside & (k < nk - 1), 0.0)
    tl.store(y + at, 0.25 * tl.load(x + at, inside) + 0.125 * total, inside)


def triton_stencil(x, y) -> None:
    ni, nj, nk = x.shape
    kernel[lambda tile: (triton.cdiv(nk, tile["DK"]), triton.cdiv(nj, tile["DJ"]), triton.cdiv(ni, tile["DI"]))](
        x, y, ni, nj, nk
    )
