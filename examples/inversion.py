"""Recover a medium from the waves that cross it, with `pt.value_and_grad` and SciPy's L-BFGS."""

import argparse

import numpy as np
from PIL import Image
from scipy.optimize import minimize

import plait as pt

SHOTS, MICROPHONES, SLOWEST, FASTEST = 6, 48, 0.35, 0.65


@pt.kernel
def step(older, now, speed, damping):
    for shot, i, j in pt.grid(len(now), range(1, len(speed) - 1), range(1, len(speed) - 1)):
        u, brake = now[shot], damping[i, j]
        laplacian = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - 4 * u[i, j]
        older[shot, i, j] = (2 * u[i, j] - (1 - brake) * older[shot, i, j] + speed[i, j] ** 2 * laplacian) / (1 + brake)


@pt.kernel
def record(speed, damping, sources, microphones, wavelet):
    """What each microphone hears of each source. The speed is in cells a step."""
    older, now = np.zeros((len(sources), *speed.shape)), np.zeros((len(sources), *speed.shape))
    heard = np.empty((len(wavelet), len(sources), len(microphones)))
    for t in range(len(wavelet)):
        step(older, now, speed, damping)
        older, now = now, older
        for shot in range(len(sources)):
            now[shot, sources[shot, 0], sources[shot, 1]] += wavelet[t]
        heard[t] = now[:, microphones[:, 0], microphones[:, 1]]
    return heard


def misfit(speed, observed, *experiment):
    roughness = (np.diff(speed, axis=0) ** 2).sum() + (np.diff(speed, axis=1) ** 2).sum()
    return ((record(speed, *experiment) - observed) ** 2).sum() + 0.5 * roughness


def ring(count, size, turn=0.0):
    angles = (np.arange(count) + turn) * 2 * np.pi / count
    return np.round(size / 2 + 0.37 * size * np.stack([np.cos(angles), np.sin(angles)], 1)).astype(int)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=96)
    parser.add_argument("--iterations", type=int, default=40)
    args = parser.parse_args()
    y, x = np.mgrid[: args.size, : args.size] / args.size - 0.5
    truth = 0.5 + 0.07 * (np.hypot(x + 0.11, y + 0.08) < 0.1) - 0.06 * ((abs(x - 0.1) < 0.07) & (abs(y - 0.06) < 0.14))
    damping = 30 * np.maximum(np.maximum(abs(x), abs(y)) - 0.4, 0) ** 2
    time = (np.arange(int(2.2 * args.size)) - 24) / 7
    experiment = (
        damping,
        ring(SHOTS, args.size, 0.3),
        ring(MICROPHONES, args.size),
        (1 - 2 * time**2) * np.exp(-(time**2)),
    )
    observed, guess = record(truth, *experiment), np.full_like(truth, 0.5)

    def objective(flat):
        value, slope = pt.value_and_grad(misfit)(flat.reshape(truth.shape), observed, *experiment)
        return value, slope.ravel()

    bounds, options = [(SLOWEST, FASTEST)] * guess.size, {"maxiter": args.iterations}
    found = minimize(objective, guess.ravel(), jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
    found = found.reshape(truth.shape)
    picture = Image.fromarray(np.uint8(255 * np.clip((np.hstack([truth, found]) - 0.42) / 0.17, 0, 1)))
    picture.resize((768, 384), Image.Resampling.NEAREST).save("inversion.png")
    left = np.linalg.norm(found - truth) / np.linalg.norm(guess - truth)
    print(
        f"The medium's error is down to {left:.0%} of the first guess's. Wrote inversion.png: the truth, and the result"
    )


if __name__ == "__main__":
    main()
