"""The summary of a fitted scan."""

from typing import TYPE_CHECKING

import numpy as np

from .. import _summary

if TYPE_CHECKING:
    from .estimator import FeatureSetScan

CORRECTIONS = {
    "fdr_bh": "false discovery rate (Benjamini-Hochberg)",
    "fdr_by": "false discovery rate (Benjamini-Yekutieli)",
    "storey": "false discovery rate (Storey)",
    "holm": "family-wise error rate (Holm)",
    "westfall_young": "family-wise error rate (Westfall-Young)",
}


def scan_summary(scan: "FeatureSetScan") -> str:
    results = scan.results_
    tested = np.flatnonzero(results["skipped"] == "")
    reasons, counts = np.unique(
        np.delete(results["skipped"], tested), return_counts=True
    )
    skipped = "; ".join(
        f"{n:,} ({why})" for why, n in zip(reasons, counts, strict=True)
    )
    rows = [
        *[("Samples", scan._samples)] * bool(scan._samples),
        *(("Design", note) for note in scan._notes),
        ("Sets", f"{len(tested):,} tested of {len(results['name']):,}"),
        ("Skipped", skipped or "none"),
        ("Correction", f"{CORRECTIONS[scan.correction]} at {scan.alpha:g}"),
        (
            "Rejected",
            f"{results['reject'].sum():,} sets, with {scan._support.sum():,} features",
        ),
    ]
    top = tested[np.lexsort([-results["snr"][tested], results["pvalue"][tested]])[:10]]
    keys = ("name", "n_matched", "snr", "pvalue", "pvalue_adjusted")
    table = [[results[key][i] for key in keys] for i in top]
    header = ["Strongest sets", "size", "SNR", "p-value", "adjusted"]
    return "\n\n".join(
        [_summary.fields("Feature set scan", rows), _summary.table(header, table)]
    )
