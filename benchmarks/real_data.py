"""The gene expression data of ../shared; its data/genes/SOURCES.md credits them."""

from functools import cache

import numpy as np
import pandas as pd
from common import SHARED

from sklearn_kertest.io import read_gmt, read_plink

GENOTYPES = SHARED / "data" / "genotypes"
COVARIATES = ["age", "sex", "PC1", "PC2", "PC3", "PC4"]

GENES = SHARED / "data" / "genes"


def go_sets():
    return read_gmt(GENES / "go_biological_process.gmt")


def liver():
    X = pd.read_csv(GENES / "mouse_liver_expression.csv.gz", index_col=0)
    y = pd.read_csv(GENES / "mouse_liver_traits.csv", index_col=0)["Glucose"].dropna()
    return X.loc[y.index], y


def leukemia():
    X = pd.read_csv(GENES / "leukemia_expression.csv.gz", index_col=0)
    return X, pd.read_csv(GENES / "leukemia_labels.csv", index_col=0)["label"]


@cache
def lct():
    """Genotypes around LCT, the columns of 68 windows, and covariates."""
    table = pd.read_csv(GENOTYPES / "lct_traits.tsv", sep="\t", index_col="IID")
    covariates, genotypes = table[COVARIATES].dropna(), read_plink(GENOTYPES / "lct")
    members = pd.read_csv(GENOTYPES / "lct_windows.SetID", sep="\t", header=None)
    members[1] = pd.Index(genotypes.variants).get_indexer(members[1])
    windows = {name: own[1].to_numpy() for name, own in members.groupby(0)}
    X = np.asarray(genotypes[covariates.index], dtype=np.float32)
    return np.asfortranarray(X), windows, covariates.to_numpy()
