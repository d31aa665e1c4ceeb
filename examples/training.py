"""Train a small PyTorch model through a kernel: it learns to throw a ball at a target, against drag and wind."""

import argparse

import numpy as np
import torch

import plait as pt
import plait.torch

DT, GRAVITY, DRAG = 0.01, 9.8, 0.08


def landings(velocities, winds):
    """Each ball flies for as many steps as it takes to reach the ground."""
    places = np.empty_like(winds)
    for ball in pt.prange(len(winds)):
        x, v = np.array([0.0, 1.0], winds.dtype), velocities[ball].copy()
        while x[1] > 0:
            air = v - (winds[ball], 0)
            v -= DT * (DRAG * np.linalg.norm(air) * air + (0, GRAVITY))
            x += DT * v
        places[ball] = x[0] - x[1] * v[0] / v[1]  # where the last step crossed the ground
    return places


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=600)
    args = parser.parse_args()
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(2, 32), torch.nn.Tanh(), torch.nn.Linear(32, 2))
    optimiser, fly = torch.optim.Adam(model.parameters(), lr=0.02), plait.torch.function(landings)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, args.steps)
    for step in range(args.steps + 1):
        targets, winds = 2 + 8 * torch.rand(256), 8 * torch.rand(256) - 4
        velocities = 6 + 3 * model(torch.stack([targets / 4 - 1.5, winds / 4], 1))
        loss = ((fly(velocities, winds) - targets) ** 2).mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        if step % 100 == 0 or step == args.steps:
            print(f"step {step}: a throw misses by {loss.item() ** 0.5:.3f} m")


if __name__ == "__main__":
    main()
