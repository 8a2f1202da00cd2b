"""Models and an inverse problem, written with no gradient by hand. Each learns or converges."""

import numpy as np
import scipy.optimize

import sparsearr as sa
from sparsearr import nn


def fit(net, loss, steps, rate):
    optimizer = nn.AdamW(net, nn.one_cycle(rate, steps))
    for _ in range(steps):
        optimizer.step(sa.value_and_grad(loss)(net)[1])
    return net.eval()


class SqueezeExcitation(nn.Layer):
    def __init__(self, channels, seed):
        super().__init__()
        self.squeeze, self.excite = nn.Linear(channels, 4, seed=seed), nn.Linear(4, channels, seed=seed)

    def forward(self, x):
        return sa.broadcast(
            x, sa.sigmoid(self.excite(sa.relu(self.squeeze(sa.global_pool(x, "mean"))))), "mul"
        )


class TwoHeads(nn.Layer):
    def __init__(self, seed):
        super().__init__()
        self.encode = [nn.ResidualBlock(1, 12, ndim=2, seed=seed), SqueezeExcitation(12, seed)]
        self.down, self.up = (
            kind(12, 12, (2, 2), stride=2, seed=seed) for kind in (nn.Conv, nn.ConvTranspose)
        )
        self.dropout, self.decode = nn.Dropout(0.1, seed=seed), nn.Conv(24, 12, ndim=2, seed=seed)
        self.classes, self.height = nn.Linear(12, 2, seed=seed), nn.Linear(12, 1, seed=seed)

    def forward(self, x):
        for layer in self.encode:
            x = layer(x)
        up = self.up(self.dropout(sa.silu(self.down(x))), onto=x)
        h = sa.silu(self.decode(sa.concatenate([x, up])))
        return self.classes(h), self.height(h)


def test_a_unet_with_squeeze_excitation_dropout_and_two_heads():
    def scene(rng):
        sites = np.argwhere(rng.random((4, 16, 16)) < 0.6)
        x = sa.SparseTensor(sites[:, 1:], rng.standard_normal(len(sites), np.float32), sites[:, 0])
        total = sa.sum_pool(x, 3, stride=1)
        return x, (total.features[:, 0] > 0).astype(int), total / 3

    def loss(net):
        x, labels, height = scene(rng)
        logits, guess = net(x)
        return sa.cross_entropy(logits, labels) + np.mean(abs(guess - height))

    net = fit(TwoHeads(rng := np.random.default_rng(0)), loss, 80, 0.02)
    x, labels, height = scene(rng)
    logits, guess = net(x)
    assert np.mean(logits.features.argmax(1) == labels) > 0.9
    assert np.mean(abs(guess - height)) < 0.3 * np.mean(abs(height))


class Completion(nn.Layer):
    """Two generative steps up. Each scores its new sites, and keeps those that it believes in."""

    def __init__(self, seed):
        super().__init__()
        self.encode = nn.Sequential(nn.Conv(1, 24, (8, 8), stride=4, seed=seed), nn.ReLU())
        self.ups = [nn.ConvTranspose(24, 24, (2, 2), stride=2, seed=seed) for _ in range(2)]
        self.scores = [nn.Linear(24, 1, seed=seed) for _ in range(2)]

    def forward(self, x, whole=None):
        h, loss = self.encode(x), 0
        for up, score, stride in zip(self.ups, self.scores, (2, 1), strict=True):
            h = sa.relu(up(h))
            logits = score(h)
            keep = logits.features[:, 0] > 0
            if self.training:
                present = sa.max_pool(whole, stride).lookup(h.coords, h.batch) >= 0
                loss += sa.binary_cross_entropy(logits, present)
                keep |= present
            h = sa.prune(h, keep)
        return h, loss


def test_generative_completion_with_pruning():
    def lines(rng):
        """Whole lines across or down, and about half of their sites."""
        image = np.zeros((16, 12, 12), bool)
        for entry, place in zip(image, rng.integers(12, size=16), strict=True):
            (entry if rng.random() < 0.5 else entry.T)[place] = True
        whole = sa.from_dense(image[..., None].astype(np.float32))
        return whole[rng.random(len(whole)) < 0.6], whole

    def overlap(x):
        return len(sa.align(x, whole, how="inner")[0]) / len(sa.align(x, whole)[0])

    net = fit(Completion(rng := np.random.default_rng(0)), lambda net: net(*lines(rng))[1], 200, 0.03)
    part, whole = lines(rng)
    assert overlap(net(part)[0]) > 0.85 > 0.7 > overlap(part)


class PatchAttention(nn.Layer):
    """Self-attention within runs of sites along a Hilbert curve. The last run is padded with repeats."""

    def __init__(self, channels, heads, patch, seed):
        super().__init__()
        self.heads, self.patch = heads, patch
        self.norm, self.qkv = nn.LayerNorm(channels), nn.Linear(channels, 3 * channels, seed=seed)
        self.project = nn.Linear(channels, channels, seed=seed)

    def forward(self, x):
        order = sa.spatial_order(x)
        patches = np.pad(order, (0, -len(x) % self.patch), "edge").reshape(-1, self.patch)
        qkv = self.qkv(self.norm(x)).features[patches].reshape(*patches.shape, 3, self.heads, -1)
        q, k, v = qkv.transpose(2, 0, 3, 1, 4)
        mixed = np.einsum("phqk,phkc->pqhc", sa.softmax(q @ k.mT / q.shape[-1] ** 0.5), v)
        return x + self.project(mixed.reshape(patches.size, -1)[np.argsort(order)])


def test_attention_over_patches_along_a_curve():
    """Each site must find the value of the one marked site in its patch."""
    rng, patch = np.random.default_rng(0), 8
    grid = sa.Grid(np.argwhere(rng.random((20, 20)) < 0.6))
    place = np.argsort(sa.spatial_order(grid))

    def problem():
        values, starts = rng.standard_normal(len(grid), np.float32), np.arange(0, len(grid), patch)
        marked = np.minimum(starts + rng.integers(patch, size=len(starts)), len(grid) - 1)
        features = np.column_stack([values, np.isin(np.arange(len(grid)), marked)])
        return sa.SparseTensor(grid, features[place]), values[marked][place // patch, None]

    def loss(net):
        x, wanted = problem()
        return np.mean((net(x) - wanted) ** 2)

    net = nn.Sequential(
        nn.Linear(2, 8, seed=rng), PatchAttention(8, 2, patch, rng), nn.Linear(8, 1, seed=rng)
    )
    assert loss(net) > 0.8
    assert loss(fit(net, loss, 150, 0.05)) < 0.1


def test_registration_of_two_scans():
    rng, truth = np.random.default_rng(0), np.array([0.15, 0.8, -0.6, 0.4])

    def scan():
        """New points on a floor and two walls."""
        return rng.uniform(0, 10, (1500, 3)) * (1 - np.eye(3))[np.arange(1500) % 3] - 3

    def moved(points, pose):
        cos, sin = np.cos(pose[0]), np.sin(pose[0])
        return points @ np.stack([cos, sin, 0, -sin, cos, 0, 0, 0, 1]).reshape(3, 3) + pose[1:]

    density = sa.splat(scan(), np.ones(1500))
    density = sa.correlate(density, np.einsum("i,j,k", *[[0.25, 0.5, 0.25]] * 3), expand=True)
    second = moved(scan() - truth[1:], truth * [-1, 0, 0, 0])
    misfit = sa.value_and_grad(lambda pose: -np.mean(sa.interpolate(density, moved(second, pose))))
    found = scipy.optimize.minimize(misfit, np.zeros(4), jac=True, method="L-BFGS-B")
    assert (abs(found.x - truth) < [0.02, 0.15, 0.15, 0.15]).all()
