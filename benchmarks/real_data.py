"""The gene expression data of ../shared; its data/genes/SOURCES.md credits them."""

import pandas as pd
from common import SHARED

from sklearn_kertest.io import read_gmt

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
