"""Independent streams of random numbers from the one seed of a fit."""

from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    """The independent uses of one seed."""

    RESAMPLES = 0
    LANDMARKS = 1
    SPLITS = 2
    FOLDS = 3
    THINNING = 4
    BINS = 5
    REFITS = 6
    CHAINS = 7
    TILTS = 8


def seed_sequence(seed: int, *key: int) -> np.random.SeedSequence:
    return np.random.SeedSequence(seed, spawn_key=tuple(map(int, key)))


def generator(seed: int, *key: int) -> np.random.Generator:
    return np.random.default_rng(seed_sequence(seed, *key))


def child_seed(seed: int, *key: int) -> int:
    return int(seed_sequence(seed, *key).generate_state(1)[0])
