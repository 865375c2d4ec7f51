"""Each feature through each interface, with default settings on data with an effect."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from common import main, row, seconds
from scipy.signal import lfilter
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sklearn_kertest import (
    FeatureSetScan,
    HSICIndependence,
    KernelAssociationTest,
    KernelSearchCV,
    KSDGoodnessOfFit,
    MMDTwoSample,
    kernels,
)

WIDTH, N_SETS = 7, 8


def _cases(n):
    """A test, X of several sets, y and metadata. The first set has an effect."""
    rng = np.random.default_rng(1)
    X = rng.standard_t(6, (n, WIDTH * N_SETS))
    z = {"covariates": rng.normal(size=(n, 4))}
    y = 9 / n**0.5 * np.tanh(X[:, 0]) + rng.normal(size=n)
    confounded = y + z["covariates"][:, 0]
    survival = pd.DataFrame({"time": np.exp(-y).clip(max=2), "event": np.exp(-y) < 2})
    table = pd.DataFrame(X).add_prefix("x")
    table["x1"], table["x2"] = rng.choice([*"abcdefgh"], n), table["x2"].mask(y > 2)
    table["x3"] = pd.Timestamp("2020") + pd.to_timedelta(rng.random(n) * 999, "D")
    calls = rng.binomial(2, 0.012, X.shape).astype(float)
    trait = 18 / n**0.5 * calls[:, :WIDTH].sum(axis=1) + rng.normal(size=n)
    dosages = np.abs(calls - 0.02 * rng.random(X.shape))
    chains = lfilter([0.6], [1, -0.8], rng.normal(size=(4, n // 4 * 4, WIDTH)), axis=1)
    association, variants = KernelAssociationTest, kernels.Variants()
    return {
        "two samples": (MMDTwoSample(), X, y > 0, {}),
        "five groups": (MMDTwoSample(), X, (2 * y).round().clip(-2, 2), {}),
        "raw table": (MMDTwoSample(), table, y > 0, {}),
        "strata": (MMDTwoSample(), X, y > 0, {"strata": np.arange(n) % 9}),
        "clusters": (association(), X, y, {"clusters": np.arange(n) * 2 // 5}),
        "covariates": (association(), X, confounded, z),
        "binary, covariates": (association(), X, confounded > 1, z),
        "survival": (association(), X, survival, z),
        "variants": (association(variants), calls, trait, z),
        "dosages": (association(variants), dosages, trait, z),
        "Bray–Curtis": (association(kernels.Distance()), np.exp(X / 3), y, {}),
        "independence": (HSICIndependence(), X, y, {}),
        "conditional independence": (HSICIndependence(), X, confounded, z),
        "fit": (KSDGoodnessOfFit(), rng.normal(3 / n**0.5, 1, (n, WIDTH)), None, {}),
        "4 chains of n draws": (KSDGoodnessOfFit(), chains + 5 / n**0.5, None, {}),
    }


def _calls(test, X, y, metadata):
    """The fit through each interface, or None where there is no such thing."""
    test.set_params(random_state=0)
    is_frame, has_sets = isinstance(X, pd.DataFrame), y is not None
    one = X.iloc[:, :WIDTH] if is_frame else X[..., :WIDTH]
    frame = X.ndim == 2 and pd.DataFrame(one).add_prefix("x")
    pipeline = make_pipeline(FunctionTransformer(), test)
    routed = {f"{pipeline.steps[-1][0]}__{k}": v for k, v in metadata.items()}
    sets = dict(enumerate(np.arange(WIDTH * N_SETS).reshape(N_SETS, WIDTH)))
    return [
        partial(test.fit, one, y, **metadata),
        X.ndim == 2 and partial(test.fit, frame, y, **metadata),
        partial(pipeline.fit, one, y, **routed),
        partial(KernelSearchCV(test).fit, one, y, **metadata),
        has_sets and partial(FeatureSetScan(test, sets).fit, X, y, **metadata),
    ]


def table():
    """Milliseconds; a scan has eight sets"""
    warnings.simplefilter("ignore")
    for n in 700, 2600:
        row(f"n = {n:,}", "direct", "frame", "pipeline", "search", "scan", width=26)
        for name, case in _cases(n).items():
            times = (call and seconds(call, budget=0.15) for call in _calls(*case))
            row(name, *(f"{1000 * t:,.0f}" if t else "" for t in times), width=26)


if __name__ == "__main__":
    main(table)
