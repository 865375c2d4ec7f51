"""Choosing the model of a response."""

import warnings

import numpy as np
from numpy.typing import ArrayLike

from .._data.columns import Column, check_few_classes, read_columns, read_labels
from .._data.frames import Frame
from .._data.survival import read_survival
from .kinship import RelatedResponse, read_kinship
from .responses import LinearResponse, LogisticResponse
from .survival import SurvivalResponse
from .units import check_enough


def model_trait(
    y: Frame,
    n_rows: int,
    covariates: ArrayLike | None,
    strata: ArrayLike | None,
    kinship: Frame,
    is_flexible: bool,
    is_genetic: bool,
) -> LinearResponse:
    """The model for any y of an association test."""
    if (survival := read_survival(y, n_rows)) is not None:
        columns = list(map(Column, survival.T))
    else:
        columns = [c.as_classes_if_binary() for c in read_columns(y, "y", n_rows)]
    for column in columns:
        _check_no_codes(column, "y", is_genetic)
    if (
        is_genetic
        and len(columns) == 1
        and columns[0].levels is None
        and np.array_equal(np.unique(columns[0].values), [0, 1, 2])
    ):
        warnings.warn(
            "y has the values 0, 1 and 2, and is tested as numbers. If it is "
            "PLINK's status, where 0 is missing, drop those rows or make them NaN.",
            stacklevel=5,
        )
    if is_genetic and covariates is not None:
        for column in read_columns(covariates, "covariates", n_rows):
            _check_no_codes(column, "A column of covariates", True)
    response = model_response(columns, covariates, strata, is_flexible)
    if kinship is None:
        return response if survival is None else response.as_kind(SurvivalResponse)
    if len(columns) > 1 or response.values is None:
        raise ValueError(
            "kinship needs one continuous trait as y. For classes, survival or several "
            "traits, keep one sample of each family, or pass families as strata."
        )
    return response.as_kind(RelatedResponse, kinship=read_kinship(kinship, n_rows))


def _check_no_codes(column: Column, name: str, is_genetic: bool) -> None:
    """PLINK writes -9 for a missing value, which would be a huge outlier."""
    values = column.values if column.levels is None else column.levels
    if values.dtype.kind not in "iuf" or values.min() != -9 or values.max() == -9:
        return
    others = values[values != -9]
    if np.isin(others, (0, 1, 2)).all() or (is_genetic and others.min() > -5):
        raise ValueError(
            f"{name} has the value -9 far below its others, and that is PLINK's code "
            "for a missing value. Drop those rows; with read_plink, make them NaN."
        )


def model_response(
    y: list[Column],
    covariates: ArrayLike | None,
    strata: ArrayLike | None,
    is_flexible: bool = False,
) -> LinearResponse:
    """The model that suits the columns of y, with what else is known of the rows."""
    if not y:
        raise ValueError("y has no columns.")
    n, values, adjusted = len(y[0].values), None, None
    check_enough(n, "sample")
    if len(y) == 1 and y[0].levels is not None:
        check_few_classes(y[0], "y")
        classes, levels = y[0].values, y[0].levels
    else:
        values, classes, levels = np.hstack([c.as_matrix() for c in y]), None, None
    if covariates is not None:
        if len(y) > 1 and any(column.levels is not None for column in y):
            raise ValueError(
                "With covariates, a binary or class column of y needs a logistic model "
                "of its own. Test that column by itself."
            )
        columns = read_columns(covariates, "covariates", n)
        for column in columns:
            check_few_classes(column, "A column of covariates")
        adjusted = np.hstack([c.as_matrix() for c in columns]) if columns else None
    labels = None if strata is None else read_labels(strata, "strata", n).values
    known = n, values, classes, levels, adjusted, labels, None, is_flexible
    response = LinearResponse(*known)
    is_logistic = classes is not None and len(response.adjusted_for)
    return LogisticResponse(*known) if is_logistic else response
