"""
A drift check on a mixed data frame
===================================

Do the rows that a model now receives look like those that it was trained on?
"""

# %%
# We split the diabetes patients at random into a reference and a current sample, with
# one categorical column. In the current sample, the blood pressure of one sex is then
# recorded too high.

import matplotlib.pyplot as plt
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_diabetes
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from sklearn_kertest import KernelSearchCV, MMDTwoSample, stack_samples
from sklearn_kertest.kernels import Gaussian
from sklearn_kertest.plot import SearchDisplay, WitnessDisplay

patients = load_diabetes(as_frame=True, scaled=False).data
patients["sex"] = patients["sex"].map({1: "A", 2: "B"})
reference, current = train_test_split(patients, test_size=0.4, random_state=0)
drifted = current.assign(bp=current["bp"] + 20 * (current["sex"] == "B"))

# %%
# The encoder is fitted to both samples together and never sees which is which, so the
# test stays exact. The search chooses the bandwidth, and its p-value allows for that.

encoder = make_column_transformer(
    (OneHotEncoder(), ["sex"]), remainder=StandardScaler()
)
pipeline = make_pipeline(encoder, MMDTwoSample(Gaussian()))
search = KernelSearchCV(pipeline, random_state=0)

search.fit(*stack_samples(reference, current))
print(f"Before the fault: p = {search.pvalue_:.2f}\n")

X, y = stack_samples(reference, drifted)
print(search.fit(X, y).summary())

# %%
# The fault is small beside the spread of ten columns, which is where regularisation
# (γ) tends to help.

SearchDisplay.from_estimator(search)

# %%
# The witness shows where the samples differ. Group 1 is the current sample, so red rows
# lie where it has more patients than the reference.

WitnessDisplay.from_estimator(search, X, y, features=["bp", "sex"], group=1)
plt.show()
