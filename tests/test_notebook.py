"""What a notebook shows of an estimator."""

from html import escape

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.base import clone

from sklearn_kertest import (
    FeatureSetScan,
    KernelAssociationTest,
    KernelSearchCV,
    KSDGoodnessOfFit,
    MMDTwoSample,
)

MARKUP = "<b>$a_$b</b>"


@pytest.fixture(
    params=[
        MMDTwoSample(),
        KernelAssociationTest(),
        KSDGoodnessOfFit(),
        KernelSearchCV(MMDTwoSample()),
        FeatureSetScan(sets={MARKUP: [MARKUP]}),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def fitted(request, rng):
    X = pd.DataFrame(rng.normal(size=(40, 2)), columns=[MARKUP, "other"])
    X[MARKUP] += np.resize([0, 3], 40)
    estimator = clone(request.param).set_params(random_state=0)
    return estimator.fit(X, np.resize([MARKUP, "plain"], 40))


def test_verdict_is_above_the_diagram(fitted):
    bundle = fitted._repr_mimebundle_(include=None)
    assert bundle["text/plain"] == f"{fitted!r}\n\n{fitted.summary()}"
    for page in (fitted._repr_html_(), bundle["text/html"]):
        assert page.startswith(f"<pre>{escape(fitted.summary())}</pre>")
        assert page.count(escape(fitted.summary())) == 1
        assert "sk-top-container" in page
        assert MARKUP not in page


def test_text_display(fitted):
    with config_context(display="text"):
        assert not hasattr(fitted, "_repr_html_")
        bundle = fitted._repr_mimebundle_()
    assert list(bundle) == ["text/plain"]
    assert fitted.summary() in bundle["text/plain"]


def test_unfitted_is_as_in_scikit_learn(fitted):
    unfitted = clone(fitted)
    bundle = unfitted._repr_mimebundle_()
    assert bundle["text/plain"] == repr(unfitted)
    assert unfitted._repr_html_().startswith("<style>")
    assert bundle["text/html"].startswith("<style>")
