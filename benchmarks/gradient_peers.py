"""The workloads of `differentiated` in Taichi and in JAX, and in PyTorch as the float64 reference."""

from functools import partial
from itertools import product

from benchmarks import peers
from benchmarks.differentiated import (
    ATOMS,
    CUTOFF,
    DT,
    FLOOR,
    GRAVITY,
    LAMBDA,
    LIGHT,
    MPM_STEPS,
    MU,
    NODES,
    PARTICLES,
    PIXELS,
    SAMPLES,
    SIDE,
    VOXELS,
    WAVE_STEPS,
)

OFFSETS, CORNERS = list(product(range(3), repeat=2)), list(product(range(2), repeat=3))


def taped(ti, run, loss, wanted):
    def gradient():
        with ti.ad.Tape(loss):
            run()
        return loss[None], wanted.grad.to_numpy()

    return gradient


def wave_interior(before, now, speed):
    centre = now[1:-1, 1:-1]
    laplacian = now[:-2, 1:-1] + now[2:, 1:-1] + now[1:-1, :-2] + now[1:-1, 2:] - 4 * centre
    return 2 * centre - before[1:-1, 1:-1] + speed[1:-1, 1:-1] ** 2 * laplacian


def wave_torch(torch, speed, pulse, target):
    before = now = pulse
    for _ in range(WAVE_STEPS):
        before, now = now, torch.nn.functional.pad(wave_interior(before, now, speed), (1, 1, 1, 1))
    return 0.5 * ((now - target) ** 2).sum()


def wave_jax(jax, jnp):
    def loss(speed, pulse, target):
        def step(state, _):
            return (state[1], jnp.pad(wave_interior(*state, speed), 1)), None

        (_, now), _ = jax.lax.scan(step, (pulse, pulse), length=WAVE_STEPS)
        return 0.5 * ((now - target) ** 2).sum()

    return loss


def wave_taichi(inputs):
    ti = peers.start_taichi()
    speed, pulse, target = (ti.field(ti.f32, (SIDE, SIDE), needs_grad=k == 0) for k in range(3))
    for field, array in zip((speed, pulse, target), inputs, strict=True):
        field.from_numpy(array)
    u = ti.field(ti.f32, (WAVE_STEPS + 2, SIDE, SIDE), needs_grad=True)  # the tape forbids overwriting a frame
    loss = ti.field(ti.f32, (), needs_grad=True)

    @ti.kernel
    def begin():
        for i, j in pulse:
            u[0, i, j] = pulse[i, j]
            u[1, i, j] = pulse[i, j]

    @ti.kernel
    def step(a: int, b: int, c: int):
        for i in range(1, SIDE - 1):  # quicker than `ndrange`
            for j in range(1, SIDE - 1):
                laplacian = u[b, i - 1, j] + u[b, i + 1, j] + u[b, i, j - 1] + u[b, i, j + 1] - 4 * u[b, i, j]
                u[c, i, j] = 2 * u[b, i, j] - u[a, i, j] + speed[i, j] ** 2 * laplacian

    @ti.kernel
    def misfit(a: int):
        for i, j in target:
            loss[None] += 0.5 * (u[a, i, j] - target[i, j]) ** 2

    def run():
        begin()
        for t in range(WAVE_STEPS):
            step(t, t + 1, t + 2)
        misfit(WAVE_STEPS + 1)

    return taped(ti, run, loss, speed)


def mpm_step(xp, integers, add_at, x, v, affine, strain):
    """For torch and JAX alike. The particle is the last axis and small sums are spelled out, which is quicker."""
    corner, axes = xp.floor(x * NODES - 0.5), range(2)
    f, eye = x * NODES - corner, xp.eye(2)[..., None]
    w = 0.5 * (1.5 - f) ** 2, 0.75 - (f - 1) ** 2, 0.5 * (f - 0.5) ** 2
    weight = xp.stack([w[i][0] * w[j][1] for i, j in OFFSETS])
    node = xp.stack([integers(corner[0] * NODES + corner[1]) + i * NODES + j for i, j in OFFSETS])
    reach = [xp.stack([offset[k] - f[k] for offset in OFFSETS]) for k in axes]
    strain = strain + DT * sum(affine[:, k, None] * strain[k] for k in axes)
    volume = strain[0, 0] * strain[1, 1] - strain[0, 1] * strain[1, 0]
    stress = MU * (sum(strain[:, k, None] * strain[:, k] for k in axes) - eye) + LAMBDA * xp.log(volume) * eye
    push = (affine - 4 * DT * NODES**2 * stress) / NODES
    mass = add_at(node, weight) + LIGHT
    across, up = (add_at(node, weight * (v[a] + sum(push[a, k] * reach[k] for k in axes))) / mass for a in axes)
    up = xp.where((xp.arange(NODES**2) % NODES < FLOOR) & (up < DT * GRAVITY), 0, up - DT * GRAVITY)
    shares = weight * across[node], weight * up[node]
    v = xp.stack([share.sum(0) for share in shares])
    affine = xp.stack([xp.stack([4 * NODES * (share * reach[k]).sum(0) for k in axes]) for share in shares])
    return x + DT * v, v, affine, strain


def mpm_start(xp, v, x):
    zeros = 0 * x.T[None] * x.T[:, None]
    return x.T, v.T, zeros, zeros + xp.eye(2)[..., None]


def mpm_torch(torch, v, x, goal):
    def add_at(node, values):
        return values.new_zeros(NODES**2).index_add(0, node.ravel(), values.ravel())

    state = [a.contiguous() for a in mpm_start(torch, v, x)]
    for _ in range(MPM_STEPS):
        state = mpm_step(torch, torch.Tensor.long, add_at, *state)
    return 0.5 * ((state[0].T - goal) ** 2).sum()


def mpm_jax(jax, jnp):
    def add_at(node, values):
        return jnp.zeros(NODES**2).at[node].add(values)

    def loss(v, x, goal):
        @jax.checkpoint
        def step(state, _):
            return mpm_step(jnp, jnp.int32, add_at, *state), None

        state, _ = jax.lax.scan(step, mpm_start(jnp, v, x), length=MPM_STEPS)
        return 0.5 * ((state[0].T - goal) ** 2).sum()

    return loss


def mpm_taichi(inputs):
    ti = peers.start_taichi()
    v0, x0, goal = (ti.Vector.field(2, ti.f32, PARTICLES, needs_grad=k == 0) for k in range(3))
    for field, array in zip((v0, x0, goal), inputs, strict=True):
        field.from_numpy(array)
    history, grids = (MPM_STEPS + 1, PARTICLES), (MPM_STEPS, NODES, NODES)
    x, v = (ti.Vector.field(2, ti.f32, history, needs_grad=True) for _ in range(2))
    affine, strain = (ti.Matrix.field(2, 2, ti.f32, history, needs_grad=True) for _ in range(2))
    momentum, flow = (ti.Vector.field(2, ti.f32, grids, needs_grad=True) for _ in range(2))
    mass, loss = ti.field(ti.f32, grids, needs_grad=True), ti.field(ti.f32, (), needs_grad=True)

    @ti.func
    def neighbours(position):
        corner = ti.cast(position * NODES - 0.5, ti.i32)
        f = position * NODES - corner
        return corner, f, ti.Matrix.rows([0.5 * (1.5 - f) ** 2, 0.75 - (f - 1) ** 2, 0.5 * (f - 0.5) ** 2])

    @ti.kernel
    def begin():
        for p in x0:
            x[0, p], v[0, p] = x0[p], v0[p]
            affine[0, p], strain[0, p] = ti.Matrix.zero(ti.f32, 2, 2), ti.Matrix.identity(ti.f32, 2)

    @ti.kernel
    def step(a: int, b: int, g: int):
        for i, j in ti.ndrange(NODES, NODES):
            momentum[g, i, j], mass[g, i, j] = ti.Vector([0.0, 0.0]), 0.0
        for p in range(PARTICLES):
            eye = ti.Matrix.identity(ti.f32, 2)
            d = (eye + DT * affine[a, p]) @ strain[a, p]
            strain[b, p] = d
            stress = MU * (d @ d.transpose() - eye) + LAMBDA * ti.log(d.determinant()) * eye
            push = (affine[a, p] - 4 * DT * NODES**2 * stress) / NODES
            corner, f, w = neighbours(x[a, p])
            for i, j in ti.static(ti.ndrange(3, 3)):
                weight = w[i, 0] * w[j, 1]
                momentum[g, corner.x + i, corner.y + j] += weight * (v[a, p] + push @ (ti.Vector([i, j]) - f))
                mass[g, corner.x + i, corner.y + j] += weight
        for i, j in ti.ndrange(NODES, NODES):
            u = momentum[g, i, j] / (mass[g, i, j] + LIGHT) - ti.Vector([0, DT * GRAVITY])
            flow[g, i, j] = ti.Vector([u.x, ti.select(j < FLOOR and u.y < 0, 0.0, u.y)])
        for p in range(PARTICLES):
            corner, f, w = neighbours(x[a, p])
            mean, slope = ti.Vector.zero(ti.f32, 2), ti.Matrix.zero(ti.f32, 2, 2)
            for i, j in ti.static(ti.ndrange(3, 3)):
                share = w[i, 0] * w[j, 1] * flow[g, corner.x + i, corner.y + j]
                mean += share
                slope += 4 * NODES * share.outer_product(ti.Vector([i, j]) - f)
            x[b, p], v[b, p], affine[b, p] = x[a, p] + DT * mean, mean, slope

    @ti.kernel
    def misfit(a: int):
        for p in goal:
            loss[None] += 0.5 * (x[a, p] - goal[p]).norm_sqr()

    def run():
        begin()
        for t in range(MPM_STEPS):
            step(t, t + 1, t)
        misfit(MPM_STEPS)

    return taped(ti, run, loss, v0)


def pairs_energy(xp, x):
    itself = xp.arange(ATOMS)[:, None] == xp.arange(ATOMS)
    squared = sum((x[:, k, None] - x[:, k]) ** 2 for k in range(3))
    sixth = (1 / xp.where(itself, 1, squared)) ** 3  # 1 gives no energy, and keeps NaN out of the gradient
    return (2 * (sixth * sixth - sixth)).sum()


def pairs_jax(jax, jnp):
    return partial(pairs_energy, jnp)


def pairs_taichi(inputs):
    ti = peers.start_taichi()
    x, loss = ti.Vector.field(3, ti.f32, ATOMS, needs_grad=True), ti.field(ti.f32, (), needs_grad=True)
    each = ti.field(ti.f32, ATOMS, needs_grad=True)  # one float32 total of all pairs would lose the far ones
    x.from_numpy(inputs[0])

    @ti.kernel
    def energy():
        for i in x:
            each[i] = 0.0
        for i in x:
            for j in range(ATOMS):
                if i != j:
                    sixth = (1 / (x[i] - x[j]).norm_sqr()) ** 3
                    each[i] += 2 * (sixth * sixth - sixth)
        for i in x:
            loss[None] += each[i]

    return taped(ti, energy, loss, x)


def march_sample(xp, integers, density, point, through, colour):
    """One sample of every ray, for torch and JAX alike. A ray that has stopped is masked."""
    corner = xp.floor(point)
    f, cell = point - corner, integers((corner[:, 0] * VOXELS + corner[:, 1]) * VOXELS + corner[:, 2])
    w, values = (1 - f, f), density.ravel()[xp.stack([cell + (i * VOXELS + j) * VOXELS + k for i, j, k in CORNERS])]
    sigma = sum(w[i][:, 0] * w[j][:, 1] * w[k][:, 2] * value for (i, j, k), value in zip(CORNERS, values, strict=True))
    alpha = xp.where(through > CUTOFF, 1 - xp.exp(-sigma), 0)
    return through * (1 - alpha), colour + through * alpha * sigma / (0.1 + sigma)


def march_torch(torch, density, start, stride, target):
    state = torch.ones_like(target), torch.zeros_like(target)
    for n in range(SAMPLES):
        state = march_sample(torch, torch.Tensor.long, density, start + n * stride, *state)
    return 0.5 * ((state[1] - target) ** 2).sum()


def march_jax(jax, jnp):
    def loss(density, start, stride, target):
        @jax.checkpoint
        def step(state, n):  # a `while_loop` has no reverse mode
            return march_sample(jnp, jnp.int32, density, start + n * stride, *state), None

        state, _ = jax.lax.scan(step, (jnp.ones_like(target), jnp.zeros_like(target)), jnp.arange(SAMPLES))
        return 0.5 * ((state[1] - target) ** 2).sum()

    return loss


def march_taichi(inputs):
    """A launch for each sample, with every state in a field. Taichi 1.7.4 gets the gradient of one loop wrong."""
    ti = peers.start_taichi()
    density = ti.field(ti.f32, (VOXELS,) * 3, needs_grad=True)
    start, stride = (ti.Vector.field(3, ti.f32, PIXELS**2) for _ in range(2))
    target, loss = ti.field(ti.f32, PIXELS**2), ti.field(ti.f32, (), needs_grad=True)
    history = ti.Vector.field(2, ti.f32, (SAMPLES + 1, PIXELS**2), needs_grad=True)
    for field, array in zip((density, start, stride, target), inputs, strict=True):
        field.from_numpy(array)
    history.fill((1, 0))

    @ti.func
    def sample(r, n, through, colour):
        point = start[r] + n * stride[r]
        c = ti.cast(point, ti.i32)
        w, sigma = ti.Matrix.rows([1 - (point - c), point - c]), 0.0
        for i, j, k in ti.static(CORNERS):
            sigma += w[i, 0] * w[j, 1] * w[k, 2] * density[c.x + i, c.y + j, c.z + k]
        alpha = 1 - ti.exp(-sigma)
        return through * (1 - alpha), colour + through * alpha * sigma / (0.1 + sigma)

    @ti.kernel
    def step(n: int):
        for r in target:
            if history[n, r].x > CUTOFF:
                history[n + 1, r] = ti.Vector(sample(r, n, history[n, r].x, history[n, r].y))
            else:
                history[n + 1, r] = history[n, r]

    @ti.kernel
    def misfit():
        for r in target:
            loss[None] += 0.5 * (history[SAMPLES, r].y - target[r]) ** 2

    def launches():
        for n in range(SAMPLES):
            step(n)
        misfit()

    return taped(ti, launches, loss, density)
