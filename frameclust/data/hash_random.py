"""Counter-based random numbers, which depend on a row's position but not on its chunk or partition."""

import numpy as np

from frameclust.support.typing import Floats, Ints

_SPLITMIX_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_SPLITMIX_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))  # (shift, multiplier)
_FLOAT_PRECISION_BITS = 53


def generate_random_bits(counters: Ints, seed: int) -> Ints:
    """Return a pseudorandom uint64 for each of `counters`: its SplitMix64 hash under `seed`."""
    initial_state = np.random.SeedSequence(seed).generate_state(1, np.uint64)
    bits = counters.astype(np.uint64)
    bits *= _SPLITMIX_INCREMENT
    bits += initial_state
    for shift, multiplier in _SPLITMIX_ROUNDS:
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(multiplier)
    bits ^= bits >> np.uint64(31)
    return bits


def draw_uniform(positions: Ints, seed: int = 0) -> Floats:
    """Return a uniform random number in [0, 1) for each of the row `positions`, determined by it and `seed`."""
    high_bits = generate_random_bits(positions, seed) >> np.uint64(64 - _FLOAT_PRECISION_BITS)
    return high_bits.view(np.int64) * 2.0**-_FLOAT_PRECISION_BITS  # a signed integer converts faster
