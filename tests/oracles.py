"""The definitions, written as plainly as possible, to test the engine against."""

import itertools

import numpy as np


def off_diagonal(matrix):
    return matrix - np.diag(np.diag(matrix))


def u_centre(K):
    n, K = len(K), off_diagonal(K)
    r = K.sum(axis=1)
    return off_diagonal(K - (r[:, None] + r) / (n - 2) + r.sum() / ((n - 1) * (n - 2)))


def standardise(y):
    return (y - y.mean(axis=0)) / y.std(axis=0, ddof=1)


def regularise(K, gamma):
    n = len(K)
    H = np.eye(n) - 1 / n
    K = H @ K @ H
    K *= n / np.trace(K)
    return K - K @ np.linalg.solve(n * gamma * np.eye(n) + K, K)


def mmd(K, first):
    """The unbiased MMD² between the rows where `first` holds and the others."""
    a, b = np.flatnonzero(first), np.flatnonzero(~first)
    within = [
        off_diagonal(K[np.ix_(g, g)]).sum() / len(g) / (len(g) - 1) for g in (a, b)
    ]
    return sum(within) - 2 * K[np.ix_(a, b)].mean()


def all_permutations(A, Z):
    """The form at every permutation of the rows of Z, the identity first."""
    orders = np.array(list(itertools.permutations(range(len(Z)))))
    permuted = Z.reshape(len(Z), -1)[orders]
    return np.einsum("biq,ij,bjq->b", permuted, A, permuted, optimize=True)


def all_signs(A):
    """The form at every pattern of signs, all plus first."""
    signs = np.array(list(itertools.product([1, -1], repeat=len(A))))
    return np.einsum("bi,ij,bj->b", signs, A, signs)


def share_reaching(values):
    return np.mean(values >= values[0] - 1e-10 * np.abs(values).max())


def stein_by_differences(kernel, gradient, x, y, step=1e-4):
    """The Stein kernel of two points, from numerical derivatives of the kernel."""

    def k(a, b):
        return kernel(a[None], b[None])[0, 0]

    total = k(x, y) * gradient(x) @ gradient(y)
    for e, s_x, s_y in zip(
        step * np.eye(len(x)), gradient(x), gradient(y), strict=True
    ):
        total += s_y * (k(x + e, y) - k(x - e, y)) / (2 * step)
        total += s_x * (k(x, y + e) - k(x, y - e)) / (2 * step)
        mixed = k(x + e, y + e) - k(x + e, y - e) - k(x - e, y + e) + k(x - e, y - e)
        total += mixed / (4 * step**2)
    return total
