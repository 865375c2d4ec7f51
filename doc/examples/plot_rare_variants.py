"""
Rare variants, from PLINK files
===============================

Which genes carry rare variants that raise the risk of a disease with few cases?
"""

# %%
# First we write the files of a simulated study: 3,000 people, and 200 genes of 20 rare
# variants each. Those of the first gene raise the risk.

from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from bed_reader import to_bed

from sklearn_kertest import FeatureSetScan, KernelAssociationTest, KernelSearchCV
from sklearn_kertest.io import read_plink, read_regions
from sklearn_kertest.plot import ScanDisplay

scratch = TemporaryDirectory()
folder, rng = Path(scratch.name), np.random.default_rng(0)
calls = rng.binomial(2, 10 ** rng.uniform(-3.8, -2.3, 4000), (3000, 4000))
ids, age = [f"P{i}" for i in range(3000)], rng.normal(55, 8, 3000)
risk = 0.05 * (age - 55) + 2 * calls[:, :20].sum(axis=1) + rng.logistic(size=3000)
places = {"chromosome": ["1"] * 4000, "bp_position": 100 * np.arange(1, 4001)}
to_bed(folder / "exome.bed", calls.astype(np.int8), {"iid": ids, **places})
table = pd.DataFrame({"IID": ids, "age": age, "case": risk > 3.5})
table.sample(2950, random_state=0).to_csv(folder / "traits.csv", index=False)
lines = (f"chr1\t{2000 * k}\t{2000 * (k + 1)}\tGENE{k}\n" for k in range(200))
(folder / "genes.bed").write_text("".join(lines))

# %%
# This is the whole analysis. The search combines SKAT, burden tests and single
# variants, and the samples are matched by their IDs.

genotypes = read_plink(folder / "exome")
genes = genotypes.sets(read_regions(folder / "genes.bed"))
people = pd.read_csv(folder / "traits.csv", index_col="IID")
scan = FeatureSetScan(KernelSearchCV(KernelAssociationTest()), genes, random_state=0)
scan.fit(genotypes, people["case"], covariates=people[["age"]])
print(scan.summary())
ScanDisplay.from_estimator(scan, kind="qq")
plt.show()

# %%
# The results say how many variants and carriers each gene has, and which drive it.

scratch.cleanup()
results = pd.DataFrame(scan.results_).set_index("name")
results.nsmallest(3, "pvalue")[["n_variants", "n_carriers", "pvalue", "leading"]]
