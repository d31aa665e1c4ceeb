"""Losses with their gradients, from plain forward kernels, beside the quicker of Taichi and JAX."""

import multiprocessing
import os
import time
from functools import partial

import numpy as np

import plait as pt
from benchmarks import differentiated, gradient_peers
from benchmarks.harness import Failure, Side, Step, measure
from benchmarks.report import cores, outcome

ROUNDS, TOLERANCE, LONG = 3, 2e-3, 10_000
WORKLOADS = {
    "wave": ("wave, 200 steps", 2.5),
    "mpm": ("MPM, 64 steps", 4),
    "pairs": ("Lennard-Jones", 4),
    "march": ("ray marcher", 3),
}


def inputs_of(name: str) -> tuple[np.ndarray, ...]:
    return getattr(differentiated, f"{name}_inputs")()


def reference(name: str) -> tuple[float, np.ndarray]:
    import torch

    first, *others = (torch.from_numpy(array.astype(np.float64)) for array in inputs_of(name))
    loss = getattr(gradient_peers, "pairs_energy" if name == "pairs" else f"{name}_torch")(
        torch, first.requires_grad_(), *others
    )
    return loss.item(), torch.autograd.grad(loss, first)[0].numpy()


def in_plait(name: str) -> Step:
    return partial(pt.value_and_grad(getattr(differentiated, name)), *inputs_of(name))


def in_taichi(name: str) -> Step:
    return getattr(gradient_peers, f"{name}_taichi")(inputs_of(name))


def in_jax(name: str) -> Step:
    if hasattr(os, "sched_setaffinity"):  # XLA sizes its pools by the usable cores
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(os.environ["BENCHMARK_THREADS"])])
    import jax

    gradient = jax.jit(jax.value_and_grad(getattr(gradient_peers, f"{name}_jax")(jax, jax.numpy)))
    inputs = [jax.numpy.asarray(array) for array in inputs_of(name)]
    return lambda: jax.block_until_ready(gradient(*inputs))


def prepare(make, name: str, loss: float, slopes: bytes) -> Step:
    """The second run shows whether the first has left something behind."""
    step = make(name)
    for got in (step(), step()):
        for own, expected in zip(got, (loss, np.frombuffer(slopes)), strict=True):
            if not np.linalg.norm(np.ravel(own) - expected) <= TOLERANCE * np.linalg.norm(expected):
                raise Failure(f"{name}: the result differs from PyTorch's in float64")
    return step


def first_call(name: str, is_gradient: bool) -> float:
    """In a new process, without a disk cache."""
    os.environ["PLAIT_CACHE"] = "off"
    function, inputs = getattr(differentiated, name), inputs_of(name)
    run, start = (pt.value_and_grad if is_gradient else pt.kernel)(function), time.perf_counter()
    run(*inputs)
    return time.perf_counter() - start


def long_wave() -> tuple[float, float, int]:
    """The seconds of a step in a short run and in a long one, and the process's peak memory."""
    import resource

    x, y = np.mgrid[:512, :512] / 512
    pulse = (np.sin(np.pi * x) * np.sin(np.pi * y)).astype(np.float32)
    gradient = partial(pt.grad(differentiated.wave), np.full_like(pulse, 0.5), pulse, pulse * 0)

    def step(steps: int) -> float:
        start = time.perf_counter()
        gradient(steps)
        return (time.perf_counter() - start) / steps

    short, long = (min(step(steps) for _ in range(runs)) for steps, runs in ((200, 6), (LONG, 2)))
    return short, long, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def apart(function, *args):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, args)


def main() -> None:
    print("| loss and gradient | Plait | Taichi | JAX | against the quicker | target | first call | the loss's own |")
    print("|---|--:|--:|--:|--:|---|--:|--:|")
    for name, (title, least) in WORKLOADS.items():
        loss, slopes = apart(reference, name)
        makers = ("Plait", in_plait, None), ("Taichi", in_taichi, "taichi"), ("JAX", in_jax, "jax")
        sides = [Side(label, prepare, (make, name, loss, slopes.tobytes()), peer) for label, make, peer in makers]
        ours, *others = seconds = measure(sides, cores(), ROUNDS).values()
        gradient, forward = (min(apart(first_call, name, side) for _ in range(ROUNDS)) for side in (True, False))
        times, ratio = " | ".join(f"{each * 1e3:.1f} ms" for each in seconds), min(others) / ours
        cost = gradient / forward
        first = f"{gradient:.2f} s | {forward:.2f} s: {cost:.1f}x, at most 3x: {outcome(cost <= 3)}"
        print(
            f"| {title} | {times} | {ratio:.1f}x | at least {least:g}x: {outcome(ratio >= least)} | {first} |",
            flush=True,
        )
    short, long, peak = apart(long_wave)
    print(f"\n{LONG:,} wave steps on 512 x 512 take {peak / 1e6:.0f} MB, at most 1,000: {outcome(peak <= 1e9)}.")
    print(f"A step takes {long / short:.2f}x as long as one of 200, at most 2x: {outcome(long <= 2 * short)}.")
