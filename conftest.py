import os
from pathlib import Path

# SciPy reads this once, on import; scikit-learn's Array API dispatch needs it.
os.environ.setdefault("SCIPY_ARRAY_API", "1")
os.environ.setdefault("MPLBACKEND", "Agg")

import numpy as np
import pytest
from hypothesis import settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None
)
settings.load_profile("seeded")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def shared():
    """The folder of data whose licences keep them out of this repository."""
    folder = Path(__file__).resolve().parents[1] / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("needs ../shared, whose data cannot be redistributed")
    return folder
