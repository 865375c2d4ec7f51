"""
A drift check on a mixed data frame
===================================

Do the rows that a model now receives look like those that it was trained on?
"""

# %%
# We split the diabetes patients at random into a reference and a current sample, with
# a column of strings and one with gaps. In the current sample, the blood pressure of
# one sex is then recorded too high, and more of the glucose readings are lost.

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.model_selection import train_test_split

from sklearn_kertest import KernelSearchCV, MMDTwoSample, stack_samples
from sklearn_kertest.plot import FeatureDisplay, WitnessDisplay

rng = np.random.default_rng(0)
patients = load_diabetes(as_frame=True, scaled=False).data
patients["sex"] = patients["sex"].map({1: "A", 2: "B"})
patients["glucose"] = patients.pop("s6").mask(rng.random(len(patients)) < 0.05)
reference, current = train_test_split(patients, test_size=0.4, random_state=0)
drifted = current.assign(
    bp=current["bp"] + 20 * (current["sex"] == "B"),
    glucose=current["glucose"].mask(rng.random(len(current)) < 0.2),
)

# %%
# The search takes the frames as they are. It tries several kernels, single columns and
# pairs, and its p-value allows for the choice.

search = KernelSearchCV(MMDTwoSample(), random_state=0)

search.fit(*stack_samples(reference, current))
print(f"Before the faults: p = {search.pvalue_:.2f}\n")

X, y = stack_samples(reference, drifted)
print(search.fit(X, y).summary())

# %%
# Which columns have changed, and how? Group 1 is the current sample.

FeatureDisplay.from_estimator(search)

# %%
# The witness shows where the samples differ: red rows lie where the current sample has
# more patients than the reference.

WitnessDisplay.from_estimator(search, X, y, features=["bp", "glucose"], group=1)
plt.show()
