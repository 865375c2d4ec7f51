"""Section 5 of He, Zhong, Cui and Mandrekar (2023), beside their figures.

Rates are percentages at level 0.05, by the scaled chi-square approximation. Triples
are for the exponential, linear and Gaussian kernels with θ = p.
"""

from itertools import product

import numpy as np
from common import main, margin, rate, repeat, row

from sklearn_kertest import KernelAssociationTest, KernelSearchCV
from sklearn_kertest.datasets import make_he_regression
from sklearn_kertest.kernels import Gaussian, HeExponential, Linear

KERNELS = [HeExponential(), Linear(), Gaussian("dimension")]
SHAPES = list(product([40, 60, 100], [1500, 3000, 4500]))

# Published figures, in the order of SHAPES.
SIZE = {
    "dependent": "6.2/6.2/6.2 6.4/6.3/6.3 6.0/6.2/6.0 5.3/5.1/5.1 5.2/5.1/5.2 "
    "5.4/5.4/5.4 5.4/5.1/5.2 5.9/5.6/5.3 5.9/6.0/6.0",
    "functional": "6.2/6.1/5.9 5.6/5.0/5.2 5.4/6.1/5.9 4.7/4.9/5.0 5.5/5.2/5.5 "
    "5.0/4.7/4.9 4.5/4.4/4.5 5.1/5.1/5.0 5.0/5.2/5.1",
}
POWER = {
    "S3": "50/47/47 26/26/26 21/21/20 76/74/74 41/40/40 32/32/32 98/98/98 76/75/75 "
    "56/56/56",
    "S4": "58/57/57 39/39/39 29/29/30 84/84/84 62/62/62 51/51/51 100/100/100 95/95/95 "
    "85/85/85",
}
CHOSEN = {
    "S3": "84/11/5 52/29/19 39/41/20 92/5/4 60/25/15 47/33/21 98/1/1 70/17/13 52/27/21",
    "S4": "34/33/33 35/37/28 38/40/22 36/35/30 39/33/29 37/37/26 37/35/28 40/31/29 "
    "42/31/27",
}
READINGS = list(product(["S3", "S4"], [True, False]))


def he_test(K, y, regularization=None):
    test = KernelAssociationTest(
        "precomputed", regularization=regularization, method="satterthwaite"
    )
    return test.fit(K, y)


def triple(shares, digits=0):
    return "/".join(f"{100 * share:.{digits}f}" for share in shares)


def null_pvalues(rng, shape, design, n_responses):
    X, _ = make_he_regression(*shape, design=design, scenario="null", random_state=rng)
    grams = [kernel(X) for kernel in KERNELS]
    responses = rng.standard_normal((n_responses, len(X)))
    return [[he_test(K, y).pvalue_ for K in grams] for y in responses]


def size():
    """Table 1: size, with 30 responses for each simulated X."""
    row("design, n, p", "measured".rjust(14), "published".rjust(14), "2 s.e.", width=24)
    for design, published in SIZE.items():
        for shape, figures in zip(SHAPES, published.split(), strict=True):
            found = np.vstack(repeat(null_pvalues, 20, shape, design, 30))
            cells = triple(rate(found), 1).rjust(14), figures.rjust(14)
            error = f"{100 * margin(0.05, len(found)):.1f}"
            row(f"{design}, {shape[0]}, {shape[1]}", *cells, error, width=24)


def signal_results(rng, shape, n_responses):
    """P-value, SNR and estimated power, by reading, response and kernel."""
    # One seed gives the same X and errors in every scenario, which isolates h(X).
    seed = rng.integers(2**32)
    X, errors = make_he_regression(*shape, scenario="null", random_state=seed)
    grams, results = [kernel(X) for kernel in KERNELS], []
    for scenario, alternating in READINGS:
        _, y = make_he_regression(
            *shape, scenario=scenario, alternating=alternating, random_state=seed
        )
        for response in y - errors + rng.standard_normal((n_responses, len(X))):
            tests = [he_test(K, response) for K in grams]
            results.append([(t.pvalue_, t.snr_, t.power_) for t in tests])
    return np.reshape(results, (len(READINGS), n_responses, len(KERNELS), 3))


def power():
    """Table 2: power and the kernel of largest SNR, with 2 responses for each X."""
    found = [repeat(signal_results, 100, shape, 2) for shape in SHAPES]
    for number, (scenario, alternating) in enumerate(READINGS):
        print(f"{scenario}, {'with' if alternating else 'without'} the factor (-1)^k")
        names = "power", "2 s.e.", "published", "estimated", "chosen"
        row("n, p", *(name.rjust(11) for name in (*names, "published")), width=10)
        for cell, shape in enumerate(SHAPES):
            pvalues, snr, estimated = np.moveaxis(found[cell][:, number], -1, 0)
            # Responses that share an X are dependent, so the X is the unit of error.
            by_design = rate(pvalues.swapaxes(0, 1))
            error = 2 * by_design.std(axis=0, ddof=1).max() / np.sqrt(len(by_design))
            chosen = np.bincount(snr.argmax(axis=-1).ravel(), minlength=len(KERNELS))
            cells = [
                triple(by_design.mean(axis=0)),
                triple([error]),
                POWER[scenario].split()[cell],
                triple(estimated.mean(axis=(0, 1))),
                triple(chosen / chosen.sum()),
                CHOSEN[scenario].split()[cell],
            ]
            row("{}, {}".format(*shape), *(f"{c:>11}" for c in cells), width=10)


# The paper's γ is 10^(-a) / n.
SHOWN = np.array([-2, -1, 0, 0.5, 1, 1.5, 2])
SEARCHED = np.linspace(-5, 2, 29)


def regularised_results(rng, scenario):
    """P-values without γ, at each γ and of the search; the chosen a; the scale of K."""
    X, y = make_he_regression(
        60, 200, design="uniform", scenario=scenario, errors="laplace", random_state=rng
    )
    K = HeExponential()(X)
    # The paper adds nγ to the kernel as it is; the test first scales HKH to trace n.
    scale = K.diagonal().mean() - K.mean()
    shown, searched = (10.0**-a / len(X) / scale for a in (SHOWN, SEARCHED))
    pvalues = [he_test(K, y, gamma).pvalue_ for gamma in (None, *shown)]
    search = KernelSearchCV(
        KernelAssociationTest("precomputed", method="permutation", n_resamples=199),
        {"regularization": searched},
        selection="stability",
        random_state=rng,
    ).fit(K, y)
    return [*pvalues, search.pvalue_, SEARCHED[search.best_index_], scale]


def regularization():
    """Figure 1: the exponential kernel against γ, at n = 60 and p = 200."""
    signal, null = (repeat(regularised_results, 1000, s) for s in ("S3", "null"))
    pvalues, chosen, scale = signal[:, :-2], signal[:, -2], signal[:, -1].mean()
    labels = [f"{a + np.log10(60):.2f} ({10.0**-a / 60 / scale:.2g})" for a in SHOWN]
    labels = ["no regularisation", *labels, "stability selection, 199 permutations"]
    row("-log10 of the paper's γ (regularization)", "power", "size", "gain", "2 s.e.")
    for column, label in enumerate(labels):
        gain = 1.0 * (pvalues[:, column] <= 0.05) - (pvalues[:, 0] <= 0.05)
        error = 2 * gain.std(ddof=1) / np.sqrt(len(gain))
        cells = rate(pvalues[:, column]), rate(null[:, column]), gain.mean(), error
        row(label, *(f"{100 * cell:.1f}" for cell in cells))
    quartiles = np.percentile(chosen, [25, 50, 75]) + np.log10(60)
    row("quartiles of the chosen -log10 γ", *quartiles)
    print(
        "Published: 76.9 without γ, 81.0 at a peak between 1.78 and 3.78, and the "
        "quartiles near it."
    )


if __name__ == "__main__":
    main(size, power, regularization)
