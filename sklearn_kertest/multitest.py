"""Adjustment and aggregation of p-values."""

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike, NDArray
from scipy.stats import false_discovery_control

__all__ = ["adjust_pvalues", "aggregate_split_pvalues", "storey_qvalues"]

_MIN_QUANTILE = 0.05


def adjust_pvalues(pvalues: ArrayLike, correction: str) -> NDArray[np.float64]:
    """Adjust a family of p-values for multiple testing.

    Parameters
    ----------
    pvalues : array-like of shape (n_tests,)
        One p-value for each test.

    correction : {"fdr_bh", "fdr_by", "storey", "holm"}
        The error rate to control, and how.

        - "fdr_bh": the false discovery rate of independent or positively
          dependent tests (Benjamini and Hochberg, 1995).
        - "fdr_by": the false discovery rate under any dependence (Benjamini and
          Yekutieli, 2001).
        - "storey": the q-values of :func:`storey_qvalues`.
        - "holm": the family-wise error rate under any dependence (Holm, 1979).

    Returns
    -------
    adjusted : ndarray of shape (n_tests,)
        In the order given. Reject where they are at most the level.

    Examples
    --------
    >>> from sklearn_kertest.multitest import adjust_pvalues
    >>> adjust_pvalues([0.01, 0.04, 0.03], "fdr_bh")
    array([0.03, 0.04, 0.04])
    >>> adjust_pvalues([0.01, 0.04, 0.03], "holm")
    array([0.03, 0.06, 0.06])
    """
    corrections = ("fdr_bh", "fdr_by", "storey", "holm")
    if not isinstance(correction, str) or correction not in corrections:
        raise ValueError(
            f"correction must be one of {corrections}, got {correction!r}."
        )
    p = _check_pvalues(pvalues)
    if p.ndim != 1:
        raise ValueError(
            f"pvalues must be one-dimensional, got shape {p.shape}. Use "
            "np.ravel(pvalues) to treat them as one family of tests."
        )
    if p.size <= 1:
        return p

    if correction == "holm":
        order = np.argsort(p)
        p[order] = np.maximum.accumulate(p[order] * np.arange(p.size, 0, -1))
        return np.minimum(p, 1.0)
    if correction == "storey":
        null_share = min(1.0, (1 + np.sum(p > 0.5).item()) / (p.size / 2))
        return null_share * false_discovery_control(p)
    return false_discovery_control(p, method=correction.removeprefix("fdr_"))


def storey_qvalues(pvalues: ArrayLike) -> NDArray[np.float64]:
    r"""Compute Storey's q-values.

    These are the Benjamini–Hochberg adjusted p-values times an estimate of the
    share of true null hypotheses among the :math:`m` tests (Storey, Taylor and
    Siegmund, 2004),

    .. math:: \pi_0 = \min\left(1, \frac{1 + \#\{p > 1/2\}}{m/2}\right).

    Parameters
    ----------
    pvalues : array-like of shape (n_tests,)
        One p-value for each test, not only those that passed a threshold.

    Returns
    -------
    qvalues : ndarray of shape (n_tests,)
        The least false discovery rate at which each test is rejected.

    Examples
    --------
    >>> from sklearn_kertest.multitest import storey_qvalues
    >>> storey_qvalues([0.001, 0.01, 0.03, 0.4])
    array([0.002, 0.01 , 0.02 , 0.2  ])
    """
    return adjust_pvalues(pvalues, "storey")


def aggregate_split_pvalues(
    pvalues: ArrayLike, axis: int = 0
) -> np.float64 | NDArray[np.float64]:
    r"""Combine the p-values of one hypothesis from many splits of the same data.

    With :math:`Q_q` the empirical quantile (the inverse of the distribution
    function) of the p-values, the rule of Meinshausen, Meier and Bühlmann (2009) is

    .. math:: \min\left(1, (1 - \ln 0.05) \inf_{0.05 \le q \le 1} Q_q / q\right).

    It is a valid p-value whatever the dependence between the splits.

    Parameters
    ----------
    pvalues : array-like
        The p-values, with one for each split along `axis`.

    axis : int, default=0
        The axis of the splits.

    Returns
    -------
    pvalue : float or ndarray
        The combined p-values, in the shape of `pvalues` without `axis`.

    Examples
    --------
    >>> from sklearn_kertest.multitest import aggregate_split_pvalues
    >>> print(aggregate_split_pvalues([0.004, 0.3, 0.002, 0.02]).round(3))
    0.032
    """
    p = _check_pvalues(pvalues)
    p = np.moveaxis(p, normalize_axis_index(axis, p.ndim, "pvalues"), -1)
    n_splits = p.shape[-1]
    if n_splits == 0:
        raise ValueError(
            f"pvalues is empty along axis {axis}. Give at least one split's p-value."
        )
    # The quantile is the k-th smallest p-value on ((k − 1)/n, k/n], so the ratio is
    # least at the right end of one of these steps.
    q = np.arange(1, n_splits + 1) / n_splits
    ratios = (np.sort(p, axis=-1) / q)[..., q >= _MIN_QUANTILE]
    return np.minimum(1.0, (1 - np.log(_MIN_QUANTILE)) * ratios.min(axis=-1))


def _check_pvalues(pvalues: ArrayLike) -> NDArray[np.float64]:
    """Return a float64 copy of `pvalues`, all of which must lie in [0, 1]."""
    try:
        p = np.array(pvalues, dtype=np.float64, ndmin=1)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"pvalues must be an array of numbers ({error}). Pass the p-values "
            "alone, without labels or missing entries."
        ) from error
    invalid = np.argwhere(~((p >= 0) & (p <= 1)))
    if len(invalid):
        index = invalid[0].tolist()
        raise ValueError(
            f"pvalues must lie between 0 and 1, but pvalues{index} is "
            f"{p[tuple(index)]}. Leave out the tests that have no p-value, and undo "
            "any logarithm or percentage."
        )
    return p
