import pickle
from functools import reduce
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_array_equal

from sklearn_kertest._inference.step_down import (
    merge_intervals,
    reach_intervals,
    step_down_pvalues,
)


def textbook_counts(observed, resampled):
    """Algorithm 4.1 of Westfall and Young (1993), on the full matrix."""
    order = np.argsort(-observed)
    counts = np.zeros(len(observed))
    count = 0
    for rank, j in enumerate(order):
        count = max(count, np.sum(resampled[order[rank:]].max(axis=0) >= observed[j]))
        counts[j] = count
    return counts


def fold(observed, resampled, chunks):
    summaries = (reach_intervals(observed[rows], resampled[rows]) for rows in chunks)
    return reduce(merge_intervals, summaries)


@pytest.mark.parametrize("n_chunks", [1, 2, 7, 150])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_against_textbook(rng, n_chunks, dtype):
    observed = rng.normal(size=150) + np.linspace(0, 3, 150)
    resampled = (rng.normal(size=(150, 999)) + rng.normal(size=999)).astype(dtype)
    chunks = np.array_split(rng.permutation(150), n_chunks)
    assert_array_equal(
        step_down_pvalues(observed, fold(observed, resampled, chunks), 999),
        (1 + textbook_counts(observed, resampled)) / 1000,
    )


@given(
    arrays(
        np.float64,
        array_shapes(min_dims=2, max_dims=2, min_side=2, max_side=9),
        elements=st.sampled_from([-np.inf, -1, 0, 1, 2, 3, np.inf]),
        fill=st.nothing(),
    ),
    st.integers(1, 10),
)
def test_ties_count_whatever_the_chunks(table, n_chunks):
    table.flags.writeable = False
    observed, resampled = table[:, 0], table[:, 1:]
    n_sets, n_draws = resampled.shape
    summary = fold(observed, resampled, np.array_split(np.arange(n_sets), n_chunks))
    assert_array_equal(summary, reach_intervals(observed, resampled))
    assert_array_equal(
        step_down_pvalues(observed, summary, n_draws),
        (1 + textbook_counts(observed, resampled)) / (1 + n_draws),
    )


def test_exhaustive_enumeration(rng):
    signs = np.array(list(product([1, -1], repeat=6)))
    resampled = rng.integers(-2, 6, size=(12, 6)) @ signs.T
    observed = resampled[:, 0]
    summary = reach_intervals(observed, resampled)
    pvalues = step_down_pvalues(observed, summary, 64, exhaustive=True)
    assert_array_equal(pvalues, textbook_counts(observed, resampled) / 64)
    assert pvalues.min() >= 1 / 64


def test_no_draw_reaches():
    observed = np.array([5.0, 6.0])
    summary = fold(observed, np.zeros((2, 9)), [[0], [1]])
    assert_array_equal(step_down_pvalues(observed, summary, 9), [0.1, 0.1])


def test_summary_is_small_and_picklable(rng):
    observed, resampled = rng.normal(size=1000), rng.normal(size=(1000, 200))
    summary = reach_intervals(observed, resampled)
    pickled = pickle.dumps(summary)
    assert len(pickled) < resampled.nbytes / 100
    assert_array_equal(pickle.loads(pickled), summary)
