"""Statistics are those of version 0.1, and p-values within Monte Carlo error."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import recorded_cases
from numpy.testing import assert_allclose

RECORDED = json.loads((Path(__file__).parent / "data" / "recorded.json").read_text())
cases = cache(recorded_cases.cases)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("key", RECORDED)
def test_against_version_0_1(key):
    n, name = key.split(": ")
    found, expected = recorded_cases.results(*cases(int(n))[name]), RECORDED[key]
    assert_allclose(found["statistic"], expected["statistic"], rtol=1e-6)
    p, q = np.array(found["pvalue"]), np.array(expected["pvalue"])
    # Each rests on 100 hits or on 9,999 draws, whichever come first.
    mean = (p + q) / 2
    error = np.sqrt(2 * mean * (1 - mean) / np.minimum(100 / mean, 9999))
    assert np.all(np.abs(p - q) <= 4 * error + 1e-9)
