"""
A gene-set study with covariates
================================

Which pathways are associated with a trait, once age and batch are allowed for?
"""

# %%
# We simulate 80 subjects, 5,000 genes and 300 pathways. The genes of the first three
# pathways depend on the trait. A batch effect then shifts both the trait and a fifth of
# all genes. With real data, the sets would come from
# :func:`~sklearn_kertest.io.read_gmt`.

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from sklearn_kertest import FeatureSetScan
from sklearn_kertest.datasets import make_gene_sets
from sklearn_kertest.plot import ScanDisplay

X, y, members = make_gene_sets(
    80, 5000, n_sets=300, n_large=0, n_informative=3, effect=0.6, random_state=0
)
rng = np.random.default_rng(1)
subjects = pd.DataFrame(
    {"age": rng.uniform(20, 70, 80), "batch": rng.choice(["spring", "autumn"], 80)}
)
autumn = (subjects["batch"] == "autumn").to_numpy()
X[autumn, ::5] += 1.5
trait = y + 0.02 * subjects["age"] + 2 * autumn

expression = pd.DataFrame(X).add_prefix("GENE")
pathways = {name: list(expression.columns[genes]) for name, genes in members.items()}

# %%
# The scan takes covariates as they are, numeric or categorical.

scan = FeatureSetScan(sets=pathways, random_state=0)
scan.fit(expression, trait, covariates=subjects)
print(scan.summary())

# %%
# Without them, the batch lifts most p-values off the diagonal of the QQ plot.

unadjusted = FeatureSetScan(sets=pathways, random_state=0).fit(expression, trait)

_, (left, right) = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
ScanDisplay.from_estimator(unadjusted, kind="qq", ax=left)
ScanDisplay.from_estimator(scan, kind="qq", ax=right)
left.set_title("Without covariates")
right.set_title("With covariates")

# %%
# A pathway that shares a gene with one of the first three is associated too, and may
# follow them in the ranking.

ScanDisplay.from_estimator(scan, n_sets=10)
plt.show()

# %%
# The full results make a data frame.

results = pd.DataFrame(scan.results_).set_index("name")
results.nsmallest(5, "pvalue")[["n_matched", "snr", "pvalue", "pvalue_adjusted"]]
