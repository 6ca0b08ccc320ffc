"""A small network that the device's tests share, with its answer in NumPy."""

import numpy as np

from scripts.layers import Net


def convolve(x, weights):
    """The same as `Net.convolution`, in NumPy."""
    size = weights.shape[-1]
    padded = np.pad(x, [(0, 0), (0, 0), (size // 2,) * 2, (size // 2,) * 2])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (size, size), axis=(2, 3))
    return np.einsum("nchwij,ocij->nohw", windows, weights).astype(np.float32)


def random_values(*shape, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype(np.float32)


WEIGHTS = {
    "first": random_values(8, 3, 3, 3, seed=1),
    "middle": random_values(8, 8, 1, 1, seed=2),
    "last": random_values(5, 8, 1, 1, seed=3),
}


def three_convolutions(path, shape=(1, 3, 6, 7), weights=WEIGHTS, **options):
    net = Net()
    value = net.input(shape)
    for name, values in weights.items():
        value = net.convolution(name, value, values)
    return net.save(path, **options)


def three_convolutions_of(x):
    for values in WEIGHTS.values():
        x = convolve(x, values)
    return x
