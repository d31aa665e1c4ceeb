"""Solve Poisson's equation on a square by conjugate gradients, with no matrix.

The dot products are reductions, so every layout and thread count takes the same steps to the same bits.
"""

import argparse
import hashlib
import time

import numpy as np

import plait as pt

TOLERANCE = 1e-8


@pt.kernel
def solve(b, x, r, p, q, most):
    """Solve `-laplacian(x) = b`, with zeros around the field. Gives the steps taken and the relative residual."""
    start = 0
    for c in b:
        x[c], r[c], p[c] = 0, b[c], b[c]
        start += b[c] * b[c]
    square, steps = start, 0
    while square > TOLERANCE**2 * start and steps < most:
        curvature = 0
        for i, j in b:
            q[i, j] = 4 * p[i, j] - p[i - 1, j] - p[i + 1, j] - p[i, j - 1] - p[i, j + 1]
            curvature += p[i, j] * q[i, j]
        alpha, last, square = square / curvature, square, 0
        for c in b:
            x[c] += alpha * p[c]
            r[c] -= alpha * q[c]
            square += r[c] * r[c]
        for c in b:
            p[c] = r[c] + square / last * p[c]
        steps += 1
    return steps, np.sqrt(square / start)


def problem(n):
    """A solution with a hill and a hollow, and the right-hand side that belongs to it."""
    s, t = np.mgrid[1 : n + 1, 1 : n + 1] / (n + 1)
    solution = s * (1 - s) * t * (1 - t) * (s + 2 * t - 1.25) * 64
    u = np.pad(solution, 1)
    return solution, 4 * solution - u[:-2, 1:-1] - u[2:, 1:-1] - u[1:-1, :-2] - u[1:-1, 2:]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=256, help="cells along a side")
    n = parser.parse_args().size
    if n < 1:
        parser.error("--size must be at least 1")

    solution, right = problem(n)
    layouts: dict[str, tuple[int, int] | pt.Tree] = {
        "rows": (n, n),
        "tiles": pt.root.dense("ij", -(-n // 16)).dense("ij", 16),
    }
    for name, layout in layouts.items():
        b, x, *work = (pt.field(layout, np.float64, shape=(n, n), boundary="constant") for _ in range(5))
        b[...] = right
        solve(b, x, *work, 0)  # compiles
        start = time.perf_counter()
        steps, residual = solve(b, x, *work, 10 * n)
        seconds, result = time.perf_counter() - start, x.to_numpy()
        print(
            f"{name:5}  {steps} steps in {seconds * 1e3:.0f} ms, residual {residual:.1e}, "
            f"error {np.abs(result - solution).max():.1e}, checksum {hashlib.sha256(result.data).hexdigest()[:16]}"
        )


if __name__ == "__main__":
    main()
