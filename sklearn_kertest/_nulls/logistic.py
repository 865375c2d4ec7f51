"""Logistic regression on an orthonormal basis, for two or more classes."""

import numpy as np
from scipy import linalg, special

from .._engine.arrays import check_size

# This slight penalty only keeps a category without cases from diverging.
_RIDGE = 1e-9
MAX_LOGISTIC_SIZE = 2**27


def _information(
    fitted: np.ndarray, basis: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Fisher's information, and the basis weighted by each class's probabilities."""
    weighted = fitted[:, None] * basis
    flat = weighted.reshape(-1, basis.shape[1])
    return linalg.block_diag(*(weighted @ basis.T)) - flat @ flat.T, flat


def fit_probabilities(classes: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Each class's probability in each row, by Newton's method with step halving."""
    n_classes, (rank, n) = classes.max() + 1, basis.shape
    if n_classes > 2:
        check_size(
            n_classes**2 * rank * n,
            f"A logistic model of {n_classes} classes on {rank} terms in {n:,} rows",
            "Merge rare classes, or pass a categorical covariate as strata and leave "
            "out the others.",
        )
    free, ridge = slice(int(n_classes == 2), None), _RIDGE / n
    members = classes == np.arange(n_classes)[:, None]

    def evaluate(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        logarithms = special.log_softmax(coefficients @ basis, axis=0)
        penalty = ridge * np.vdot(coefficients, coefficients) / 2
        return penalty - np.vdot(logarithms, members), np.exp(logarithms)

    coefficients, step = np.zeros((2, n_classes, rank))
    loss, fitted = evaluate(coefficients)
    for _ in range(100):
        gradient = ((members - fitted) @ basis.T - ridge * coefficients)[free].ravel()
        hessian = _information(fitted[free], basis)[0]
        # Adding a constant to all classes changes nothing, so rounding needs a floor.
        hessian += max(ridge, 1e-14) * np.eye(len(hessian))
        step[free] = np.linalg.solve(hessian, gradient).reshape(-1, rank)
        gain = gradient @ step[free].ravel()
        while (trial := evaluate(coefficients + step))[0] > loss * (1 + 1e-10):
            step /= 2
        coefficients, (loss, fitted) = coefficients + step, trial
        if gain < 1e-12:
            break
    return fitted


def newton_step(fitted: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """How each class's probabilities follow each score: (classes, scores, rows)."""
    information, weighted = _information(fitted, basis)
    inverse = np.linalg.pinv(information, rtol=1e-12, hermitian=True)
    steps = inverse.reshape(len(inverse), len(fitted), -1).swapaxes(0, 1) @ basis
    steps -= inverse @ weighted
    steps *= fitted[:, None]
    return steps
