"""Curves whose gaps depend on the response."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.gaussian_process.kernels import Matern
from sklearn.pipeline import make_pipeline

from sklearn_kertest import KernelAssociationTest, KernelSearchCV, MMDTwoSample
from sklearn_kertest.functional import L2, GPReconstruction, Square
from sklearn_kertest.functional._thinning import even_out
from sklearn_kertest.kernels import Gaussian

each = pytest.mark.parametrize
N, TIMES = 90, np.linspace(0, 1, 18)
PRIOR = GPReconstruction(TIMES, kernel=Matern(0.08, nu=1.5), noise=0.01)
GROUPS, NUMBERS = np.arange(N) % 2, np.linspace(0, 1, N)
SECOND = GROUPS[:, None] == 1


def curves(rng, n_channels=1):
    root = np.linalg.cholesky(PRIOR.kernel(TIMES[:, None]))
    return (rng.normal(size=(N, n_channels, TIMES.size)) @ root.T).reshape(N, -1)


def gaps(name, rng):
    """Which points are missing, and the response."""
    chance, three = rng.random((N, TIMES.size)), np.arange(N) % 3
    late = TIMES > 0.6
    return {
        "early end": (SECOND & late, GROUPS),
        "late start": (SECOND & (TIMES < 0.4) | (chance < 0.1), GROUPS),
        "middle": (SECOND & (abs(TIMES - 0.5) < 0.2), GROUPS),
        "ragged": (SECOND & (chance[:, :1] < TIMES), GROUPS),
        "schedules": (np.arange(TIMES.size) % (2 + SECOND) > 0, GROUPS),
        "density": (chance > 0.6 * np.where(SECOND, TIMES, 1 - TIMES), GROUPS),
        "channels": (SECOND & np.r_[TIMES < 0.3, late], GROUPS),
        "lacks a channel": (SECOND & (np.arange(2 * TIMES.size) < TIMES.size), GROUPS),
        "three": ((3 * TIMES).astype(int) == 2 * three[:, None], three),
        "numbers": (0.3 + 0.7 * NUMBERS[:, None] < TIMES, NUMBERS),
    }[name]


@each("inside", [True, False], ids=["kernel", "pipeline"])
@each(
    "name",
    [
        *("early end", "late start", "middle", "ragged", "schedules", "density"),
        *("channels", "lacks a channel", "three", "numbers"),
    ],
)
def test_level_and_power(rng, name, inside):
    kind = KernelAssociationTest if name == "numbers" else MMDTwoSample

    def rejects(factor):
        missing, y = gaps(name, rng)
        X = curves(rng, missing.shape[1] // TIMES.size) * factor ** y[:, None]
        X[missing] = np.nan
        # Squares show at once where a curve has been drawn to the mean.
        steps, test = make_pipeline(PRIOR, Square(TIMES)), kind(method="pearson3")
        if inside:
            return test.set_params(kernel=Gaussian(transform=steps)).fit(X, y).reject_
        return (
            test.set_params(kernel=Gaussian()).fit(steps.fit_transform(X, y), y).reject_
        )

    assert sum(rejects(1) for _ in range(12)) <= stats.binom.ppf(0.999, 12, 0.05)
    assert rejects(4)


def test_a_common_part_is_kept_whole_in_any_order_of_the_grid(rng):
    X, order = curves(rng), rng.permutation(TIMES.size)
    given = np.where(gaps("early end", rng)[0], np.nan, X)[:, order]
    given.flags.writeable = False
    expected = np.where(TIMES > 0.6, np.nan, X)[:, order]
    assert_array_equal(even_out(given, GROUPS, TIMES[order], rng), expected)


def test_sparse_curves_on_a_fine_grid_keep_most_of_their_common_part(rng):
    grid, y = np.linspace(0, 1, 300), np.arange(200) < 80
    seen, late = rng.random((200, 300)) < 0.025, grid > 0.6
    X = np.where(seen & ~(y[:, None] & late), 1.0, np.nan)
    kept = np.isfinite(even_out(X, y, grid, rng))
    assert kept[:, ~late].sum() > 0.6 * seen[:, ~late].sum()
    assert kept[:, late].sum() < 0.05 * seen[:, late].sum()


@each(
    "y", [GROUPS, NUMBERS, np.arange(N).astype(str)], ids=["groups", "numbers", "ids"]
)
def test_curves_that_are_observed_alike_lose_next_to_nothing(rng, y):
    samples = np.where(rng.random((20, N, TIMES.size)) < 0.3, 1.0, np.nan)
    kept = sum(np.nansum(even_out(X, y, TIMES, rng)) for X in samples)
    assert kept > 0.97 * np.nansum(samples)


def test_groups_with_no_point_in_common_are_refused(rng):
    X = np.where(np.arange(TIMES.size) % 2 == SECOND, curves(rng), np.nan)
    with pytest.raises(ValueError, match="no point of the grid in common"):
        MMDTwoSample(Gaussian(transform=PRIOR)).fit(X, GROUPS)


def test_a_search_over_a_pipeline_with_clusters_tests_the_common_part(rng):
    X, clusters = curves(rng), np.arange(N) % 30
    pipeline = make_pipeline(PRIOR, MMDTwoSample(random_state=0))
    search = KernelSearchCV(pipeline, {"mmdtwosample__kernel": [Gaussian()]})
    found, expected = (
        search.fit(np.where(missing, np.nan, X), GROUPS, clusters=clusters).best_score_
        for missing in (gaps("early end", rng)[0], TIMES > 0.6)
    )
    assert_allclose(found, expected)


def test_dti_cases_of_whom_half_end_early(shared, rng):
    # The MRI/DTI data were collected at Johns Hopkins University and the
    # Kennedy-Krieger Institute.
    frame = pd.read_csv(shared / "data" / "curves" / "dti_cca.csv")
    is_point = pd.to_numeric(frame.columns, errors="coerce").notna()
    X = frame.query("case == 1 and visit == 1").loc[:, is_point].to_numpy()
    kernel = Gaussian(transform=make_pipeline(GPReconstruction(), L2()))
    test, rejections = MMDTwoSample(kernel, method="pearson3"), 0
    for _ in range(6):
        y = rng.permutation(len(X)) % 2
        cut = np.where(y[:, None] & (np.arange(X.shape[1]) >= 62), np.nan, X)
        rejections += test.fit(cut, y).reject_
    assert rejections <= stats.binom.ppf(0.999, 6, 0.05)
