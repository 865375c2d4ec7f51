"""Agreement with the R packages KerUTest and SKAT."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from sklearn_kertest import KernelAssociationTest
from sklearn_kertest.io import read_gmt
from sklearn_kertest.kernels import IBS, Gaussian, HeExponential, Linear

DATA = Path(__file__).parent / "data"
KERUTEST = pd.read_csv(DATA / "kerutest_expected.csv")
KERNELS = {
    "linear": Linear(),
    "gaussian": Gaussian(length_scale="dimension"),
    "exponential": HeExponential(),
}


@pytest.mark.parametrize(
    "row", list(KERUTEST.itertuples()), ids=lambda r: f"{r.input}-{r.kernel}"
)
def test_against_kerutest(row):
    data = pd.read_csv(DATA / row.input)
    X, y = data.drop(columns="y"), data["y"]
    chi2, normal = (
        KernelAssociationTest(KERNELS[row.kernel], method=method).fit(X, y)
        for method in ("satterthwaite", "normal")
    )
    np.testing.assert_allclose(
        [chi2.snr_, chi2.pvalue_, chi2.power_, normal.pvalue_],
        [row.snr, row.p_chi2, row.power_chi2, row.p_normal],
        rtol=1e-9,
    )


def test_against_skat(shared):
    folder = shared / "reference"
    data, sets = (
        pd.read_csv(folder / "skat_input.csv"),
        read_gmt(folder / "skat_sets.gmt"),
    )
    expected = pd.read_csv(folder / "skat_pvalues.csv")
    assert len(expected) == 36
    for row in expected.itertuples():
        X = data[sets[row.set]]
        kernel = {
            "linear": Linear(),
            "IBS": IBS(),
            "linear.weighted": Linear(stats.beta(1, 25).pdf(X.mean() / 2)),
        }[row.kernel]
        covariates = (
            None if row.covariates == "none" else data[row.covariates.split("+")]
        )
        test = KernelAssociationTest(kernel, method="skat")
        test.fit(X, data[row.outcome], covariates=covariates)
        # SKAT's linear kernels are not divided by the number of columns.
        scale = 1 if row.kernel == "IBS" else row.n_features
        assert test.statistic_ * scale == pytest.approx(row.Q, rel=1e-8)
        assert test.pvalue_ == pytest.approx(row.p, abs=1e-6)
        if row.p < 1e-5:
            # Beyond the accuracy of SKAT's own method; this is Imhof's integral.
            assert test.pvalue_ == pytest.approx(1.368e-6, rel=1e-3)
