"""The workloads of `gradients` in Plait: plain forward kernels, in place, as a user would write them."""

import numpy as np

import plait as pt

# wave: a pulse crosses a medium between fixed walls. The misfit of the last frame, by the speed of each cell.

SIDE, WAVE_STEPS = 256, 200


def wave_inputs():
    x, y = np.mgrid[:SIDE, :SIDE] / SIDE
    speed = 0.5 + 0.1 * np.sin(9 * x) * np.cos(7 * y)  # in cells a step
    swell = 0.01 * np.sin(np.pi * x) * np.sin(np.pi * y)  # keeps out subnormal numbers, which only some peers flush
    pulse = np.pad((swell + np.exp(-((x - 0.4) ** 2 + (y - 0.5) ** 2) / 0.001))[1:-1, 1:-1], 1)
    target = 0.1 * np.exp(-((np.hypot(x - 0.4, y - 0.5) - 0.38) ** 2) / 0.001)
    return speed.astype(np.float32), pulse.astype(np.float32), target.astype(np.float32)


@pt.kernel
def wave_step(older, now, speed):
    for i, j in pt.grid(range(1, now.shape[0] - 1), range(1, now.shape[1] - 1)):
        laplacian = now[i - 1, j] + now[i + 1, j] + now[i, j - 1] + now[i, j + 1] - 4 * now[i, j]
        older[i, j] = 2 * now[i, j] - older[i, j] + speed[i, j] ** 2 * laplacian


def wave(speed, pulse, target, steps=WAVE_STEPS):
    older, now = pulse.copy(), pulse.copy()
    for _ in range(steps):
        wave_step(older, now, speed)
        older, now = now, older
    return 0.5 * ((now - target) ** 2).sum()


# mpm: a neo-Hookean block hits the floor. The distance of its particles from a goal, by their initial velocities.

PARTICLES, NODES, MPM_STEPS = 4096, 64, 64
DT, GRAVITY, MU, LAMBDA, FLOOR, LIGHT = 4e-4, 10.0, 100.0, 100.0, 3, 1e-4


def mpm_inputs():
    random = np.random.default_rng(0)
    x = (0.3, 0.05) + 0.4 * random.random((PARTICLES, 2))
    v = (0.5, -2.0) + 0.3 * np.sin(12 * x[:, ::-1])
    return v.astype(np.float32), x.astype(np.float32), (x + (0.05, -0.02)).astype(np.float32)


def neighbours(position):
    """A particle's nine nodes, each with the way there in cells, and its weight."""
    corner = (position * NODES - 0.5).astype(np.int32)
    f = position * NODES - corner
    w = 0.5 * (1.5 - f) ** 2, 0.75 - (f - 1) ** 2, 0.5 * (f - 0.5) ** 2
    return [(corner + (i, j), (i, j) - f, w[i][0] * w[j][1]) for i, j in np.ndindex(3, 3)]


@pt.kernel
def mpm_step(x, v, affine, strain, momentum, mass, flow):
    for i, j in pt.grid(mass.shape):
        momentum[i, j], mass[i, j] = 0, 0
    for p in pt.grid(len(x)):
        eye = np.eye(2, dtype=x.dtype)
        strain[p] = d = (eye + DT * affine[p]) @ strain[p]
        stress = MU * (d @ d.T - eye) + LAMBDA * np.log(np.linalg.det(d)) * eye
        push = (affine[p] - 4 * DT * NODES**2 * stress) / NODES
        for node, reach, weight in neighbours(x[p]):
            momentum[node] += weight * (v[p] + push @ reach)
            mass[node] += weight
    for i, j in pt.grid(mass.shape):
        u = momentum[i, j] / (mass[i, j] + LIGHT) - (0, DT * GRAVITY)
        flow[i, j] = u[0], (0 if j < FLOOR and u[1] < 0 else u[1])
    for p in pt.grid(len(x)):
        mean, slope = np.zeros(2, x.dtype), np.zeros((2, 2), x.dtype)
        for node, reach, weight in neighbours(x[p]):
            mean += weight * flow[node]
            slope += 4 * NODES * np.outer(weight * flow[node], reach)
        x[p], v[p], affine[p] = x[p] + DT * mean, mean, slope


def mpm(velocity, start, goal):
    x, v, affine = start.copy(), velocity.copy(), np.zeros((len(start), 2, 2), start.dtype)
    strain = affine + np.eye(2, dtype=x.dtype)
    momentum, flow = np.empty((NODES, NODES, 2), x.dtype), np.empty((NODES, NODES, 2), x.dtype)
    mass = np.empty((NODES, NODES), x.dtype)
    for _ in range(MPM_STEPS):
        mpm_step(x, v, affine, strain, momentum, mass, flow)
    return 0.5 * ((x - goal) ** 2).sum()


# pairs: the Lennard-Jones energy of all pairs of a shaken crystal, by the positions, which is minus the forces.

ATOMS = 2048


def pairs_inputs():
    lattice = 1.12 * np.indices((8, 16, 16)).reshape(3, ATOMS).T
    return ((lattice + np.random.default_rng(0).uniform(-0.08, 0.08, lattice.shape)).astype(np.float32),)


def pairs(x):
    total = 0
    for i in pt.grid(len(x)):
        for j in range(len(x)):
            if i != j:
                between = x[i] - x[j]
                sixth = (1 / (between @ between)) ** 3
                total += 2 * (sixth * sixth - sixth)
    return total


# march: rays cross a glowing fog and stop when little light gets through. The misfit of the image, by the densities.

VOXELS, PIXELS, SAMPLES, CUTOFF = 64, 128, 96, 0.05


def march_inputs():
    x, y, z = np.mgrid[:VOXELS, :VOXELS, :VOXELS] / VOXELS - 0.5
    ripple = 1 + 0.5 * np.sin(20 * x) * np.cos(17 * y + 9 * z)
    density = 0.005 + 0.25 * np.exp(-(x * x + y * y + z * z) / 0.08) * ripple
    a, b = (np.indices((PIXELS, PIXELS)).reshape(2, -1) + 0.5) / PIXELS - 0.5
    start = np.stack([31.5 + 40 * a, 31.5 + 40 * b, np.full_like(a, 0.7)], 1)
    stride = np.stack([20 * a, 20 * b, np.full_like(a, 61.0)], 1) / SAMPLES
    return (
        density.astype(np.float32),
        start.astype(np.float32),
        stride.astype(np.float32),
        (0.3 + 0.2 * np.cos(9 * a * b)).astype(np.float32),
    )


def density_at(density, point):
    c = point.astype(np.int32)
    w = 1 - (point - c), point - c
    return sum(w[i][0] * w[j][1] * w[k][2] * density[c + (i, j, k)] for i, j, k in np.ndindex(2, 2, 2))


def march(density, start, stride, target):
    image = np.empty_like(target)
    for r in pt.grid(len(image)):
        n, through, colour = 0, density.dtype.type(1), density.dtype.type(0)
        while n < SAMPLES and through > CUTOFF:
            sigma = density_at(density, start[r] + n * stride[r])
            alpha = 1 - np.exp(-sigma)
            colour += through * alpha * sigma / (0.1 + sigma)
            through *= 1 - alpha
            n += 1
        image[r] = colour
    return 0.5 * ((image - target) ** 2).sum()
