"""Traits of relatives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, sparse

from sklearn_kertest import FeatureSetScan, KernelAssociationTest, KernelSearchCV
from sklearn_kertest._nulls.models import model_trait
from sklearn_kertest.kernels import IBS, Linear, Variants


def siblings(rng, n_families, n_variants, size=6):
    """Genotypes, a polygenic trait, and the relationship matrix, in a random order."""
    parents = rng.random((n_families, 2, 2, n_variants)) < 0.2
    picks = rng.integers(2, size=(n_families, 2, size, n_variants))
    calls = np.take_along_axis(parents, picks, 2).sum(axis=1).reshape(-1, n_variants)
    family = np.arange(n_families).repeat(size)
    kinship = (np.eye(len(family)) + (family == family[:, None])) / 2
    y = 2 * rng.normal(size=n_families)[family] + 2.4 * rng.normal(size=len(family))
    order = rng.permutation(len(y))
    return calls[order], y[order], kinship[np.ix_(order, order)]


def test_heritability_against_the_restricted_likelihood(rng):
    _, y, kinship = siblings(rng, 25, 1)
    z = rng.normal(size=(len(y), 2))
    contrasts = linalg.null_space(np.c_[np.ones(len(y)), z].T)

    def loss(share):
        V = contrasts.T @ (share * kinship + (1 - share) * np.eye(len(y))) @ contrasts
        u = y @ contrasts
        return np.linalg.slogdet(V)[1] + len(u) * np.log(u @ np.linalg.solve(V, u))

    found = model_trait(y, len(y), z, None, kinship, False, False).heritability
    assert 0.3 < found < 0.99
    assert loss(found) < min(loss(found - 0.002), loss(found + 0.002))


@pytest.mark.parametrize("kernel", [Variants(), IBS(), None])
@pytest.mark.parametrize("n_families", [20, 180])
def test_any_form_and_scale_of_the_matrix(rng, kernel, n_families):
    calls, y, kinship = siblings(rng, n_families, 5)
    test = KernelAssociationTest(kernel, random_state=0)
    expected = test.fit(calls, y, kinship=kinship).snr_
    for given in sparse.coo_array(kinship / 2), kinship + 1e-12:
        assert_allclose(test.fit(calls, y, kinship=given).snr_, expected, rtol=1e-4)
    assert "Kinship explains" in test.summary()


@pytest.mark.parametrize(
    "estimator",
    [
        KernelAssociationTest(Variants(beta=(1, 1))),
        KernelSearchCV(KernelAssociationTest(Variants(beta=(1, 1)))),
        KernelAssociationTest(),
        KernelAssociationTest(Linear(), method="skat"),
    ],
)
def test_level_and_power(rng, estimator):
    calls, y, kinship = siblings(rng, 40, 1500)
    sets = dict(enumerate(np.arange(1500).reshape(-1, 5)))
    scan = FeatureSetScan(estimator, sets, random_state=0)
    assert np.mean(scan.fit(calls, y).results_["pvalue"] <= 0.05) > 0.15
    assert (
        0.01
        < np.mean(scan.fit(calls, y, kinship=kinship).results_["pvalue"] <= 0.05)
        < 0.09
    )
    scan.set_params(sets={0: range(5)}).fit(
        calls, y - 2.5 * calls[:, 3], kinship=kinship
    )
    assert scan.results_["pvalue"][0] < 1e-3
    assert next(iter(scan.results_["leading"][0].items())) == (3, "lower")


def test_refusals(rng):
    calls, y, kinship = siblings(rng, 10, 3)
    test = KernelAssociationTest()
    for message, trait, metadata in (
        ("one continuous trait", y > 0, {"kinship": kinship}),
        ("a row and a column", y, {"kinship": kinship[1:, 1:]}),
        ("symmetric", y, {"kinship": np.tril(kinship)}),
        ("diagonal", y, {"kinship": kinship - np.eye(60)}),
        ("NaN", y, {"kinship": kinship * np.nan}),
        ("clusters", y, {"kinship": kinship, "clusters": np.arange(60) // 2}),
    ):
        with pytest.raises(ValueError, match=message):
            test.fit(calls, trait, **metadata)
    with pytest.raises(ValueError, match="not independent"):
        KernelSearchCV(test, calibration="split").fit(calls, y, kinship=kinship)
    with pytest.raises(ValueError, match="fitted with kinship"):
        test.fit(calls, y, kinship=kinship).score(calls, y)
