"""
A check of an MCMC sampler
==========================

Do a sampler's draws follow its target? The test needs only the gradient of the log
density, so the normalising constant may be unknown.
"""

# %%
# The target is the posterior of a logistic regression that tells two species of iris
# apart by their petals, under a standard normal prior.

import matplotlib.pyplot as plt
import numpy as np
from scipy.special import expit, log_expit
from sklearn.datasets import load_iris
from sklearn.preprocessing import scale

from sklearn_kertest import KSDGoodnessOfFit
from sklearn_kertest.plot import NullDisplay

flowers, species = load_iris(return_X_y=True)
signs = np.where(species[species > 0] == 2, 1, -1)
signed = scale(flowers[species > 0, 2:]) * signs[:, None]


def log_density(weights):
    return log_expit(signed @ weights).sum() - weights @ weights / 2


def gradient(draws):
    return expit(-draws @ signed.T) @ signed - draws


# %%
# A random-walk Metropolis sampler, which can be given a common bug: to record a state
# only when it accepts a move.


def metropolis(n_draws, record_rejections, rng):
    state, draws = np.array([2.0, 2.0]), []
    while len(draws) < n_draws:
        proposal = state + rng.normal(0, 1.0, size=2)
        accepted = np.log(rng.random()) < log_density(proposal) - log_density(state)
        if accepted:
            state = proposal
        if accepted or record_rejections:
            draws.append(state)
    return np.array(draws)


rng = np.random.default_rng(0)
chains = {
    "Correct sampler": metropolis(6000, True, rng),
    "Rejections not recorded": metropolis(6000, False, rng),
}

# %%
# Pass the draws in their order, without thinning. The test notices that they are a
# chain, and tests them in separated blocks.

_, axes = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
for ax, (name, draws) in zip(axes, chains.items(), strict=True):
    test = KSDGoodnessOfFit(gradient, random_state=0).fit(draws)
    print(f"{name}\n{test.summary()}\n")
    NullDisplay.from_estimator(test, ax=ax)
    ax.set_title(name)
plt.show()

# %%
# A pass says that the draws have the right shape where they lie. It does not say that
# the sampler found every mode: see :doc:`/goodness_of_fit`.
