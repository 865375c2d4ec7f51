"""
A comparison of growth curves
=============================

Do two groups of children grow alike?
"""

# %%
# We simulate heights at uneven ages. The groups reach the same adult height, but the
# growth spurt comes a year later in one. Numeric column names are the grid.

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.pipeline import make_pipeline

from sklearn_kertest import KernelSearchCV, MMDTwoSample
from sklearn_kertest.functional import GPReconstruction
from sklearn_kertest.plot import FeatureDisplay, SearchDisplay, WitnessDisplay

rng = np.random.default_rng(0)
ages = np.r_[1:2:0.25, 2:8, 8:18.5:0.5]
group = np.repeat(["early", "late"], 30)
spurt = rng.normal(np.where(group == "early", 12, 13), 0.8)[:, None]
shape = 55 + 110 * (1 - np.exp(-ages / 7)) + 18 * expit(1.2 * (ages - spurt))
size = rng.normal(1, 0.04, size=(60, 1))
heights = pd.DataFrame(size * shape + rng.normal(0, 0.3, shape.shape), columns=ages)

# %%
# No map of the curves is best against every difference, so on a grid the search tries
# several. The distance between heights mostly measures a child's size; the derivative
# and regularisation (γ) bring out the timing.

search = KernelSearchCV(MMDTwoSample(), random_state=0)
print(search.fit(heights, group).summary())
SearchDisplay.from_estimator(search)

# %%
# At which ages do the heights differ by themselves?

FeatureDisplay.from_estimator(search).ax_.set_xlabel("Age (years)")

# %%
# The witness colours each child by the group of which it is more typical. The black
# lines are the groups' means.

display = WitnessDisplay.from_estimator(search, heights, group)
display.ax_.set(xlabel="Age (years)", ylabel="Height (cm)")
plt.show()

# %%
# Missed visits are NaN. Reconstruct the curves first, and the same search applies.

visits = heights.mask(rng.random(heights.shape) < 0.4)
search = KernelSearchCV(
    make_pipeline(GPReconstruction(), MMDTwoSample()), random_state=0
)
print(search.fit(visits, group).summary())
