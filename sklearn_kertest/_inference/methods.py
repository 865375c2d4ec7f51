"""The ways from a statistic to its p-value, by the names that `method` takes."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from .._engine.arrays import Array
from .._engine.gram import Gram
from .._engine.spectral import Eigensystem
from .._nulls.responses import LinearResponse
from .._nulls.schemes import PermutationNull
from . import tails
from .chi_square_mixture import mixture_tail
from .monte_carlo import monte_carlo
from .problem import Evaluation
from .resamplers import Maximum, Refits
from .result import Request, Result
from .statistic import Statistic

Method = Callable[[Evaluation, Statistic, Request], Result]


def under_every_null(
    evaluation: Evaluation, method: Method, request: Request
) -> Result:
    """Apply a method under each of the design's nulls, and take the largest p-value."""
    result = method(evaluation, evaluation.statistic, request)
    for null in evaluation.problem.design.nulls[1:]:
        other = method(evaluation, evaluation.under(null), request)
        result = result.or_larger(other, request)
    return result


def run_test(evaluation: Evaluation, request: Request) -> Result:
    """Test one candidate by the method that is asked for."""
    if request.method == "skat":
        result = _skat(evaluation)
    else:
        result = under_every_null(evaluation, _METHODS[request.method], request)
    if request.keep and request.complete and result.resamples is None:
        resampled = resample(evaluation, evaluation.statistic, request)
        result = replace(result, resamples=resampled.resamples)
    return result


def describe(evaluation: Evaluation, request: Request) -> Result:
    """The method's statistic and SNR, with no resampling for a p-value."""
    if _METHODS.get(request.method) is resample:
        return evaluation.describe(evaluation.statistic)
    return run_test(evaluation, request)


def resample(
    evaluation: Evaluation,
    statistic: Statistic,
    request: Request,
    n_jobs: int | None = None,
) -> Result:
    """Compare the largest SNR with its null."""
    problem, result = evaluation.problem, evaluation.describe(statistic)
    if problem.simulate is None:
        maximum = Maximum(statistic, result.snr, problem.design.seed)
        return monte_carlo(maximum, result, request)
    simulate, kernels, seed = problem.simulate, evaluation.kernels, problem.design.seed
    fitted = evaluation.resolved[0].attributes

    def refit(draw: int) -> np.ndarray:
        features = simulate(kernels[0][1], fitted, seed, draw)
        simulated = Evaluation(problem, [(spec, features) for spec, _ in kernels])
        return simulated.statistic.snr.max(axis=1)

    refits = Refits(statistic, result.snr, refit, "bootstrap", n_jobs)
    return monte_carlo(refits, result, request)


def _pearson(evaluation: Evaluation, statistic: Statistic, request: Request) -> Result:
    result = evaluation.describe(statistic)
    sets = np.arange(len(result.snr))
    skewness = statistic.gather(partial(statistic.null.skewness, sets=sets))[:, 0]
    pvalue = tails.pearson_tail(result.snr, skewness)
    return result.with_pvalue(np.where(result.deviation > 0, pvalue, 1.0), "pearson3")


def _he(evaluation: Evaluation, statistic: Statistic, request: Request) -> Result:
    result, null, problem = (
        evaluation.describe(statistic),
        statistic.null,
        evaluation.problem,
    )
    varies = result.deviation > 0
    # He et al. give formulas for one response without covariates. Elsewhere, and
    # where their variance fails, the exact permutation moments take their place.
    if (
        isinstance(null, PermutationNull)
        and null.basis is None
        and len(null.weights) == 1
    ):
        (part,) = statistic.parts
        moments = tails.he_moments(part.form, null.weights[0], part.shift)
        form, deviation, df = (moment[:, 0] for moment in moments)
        usable = np.isfinite(deviation) & varies
        scaled = form * problem.scale(problem.design)
        result = replace(
            result,
            statistic=np.where(usable, scaled, result.statistic),
            snr=np.where(usable, form / deviation, result.snr),
            degrees_of_freedom=np.where(usable, df, result.degrees_of_freedom),
        )
    if request.method == "normal":
        pvalue = tails.normal_tail(result.snr)
    else:
        pvalue = tails.chi_square_tail(result.snr, result.degrees_of_freedom)
    return result.with_pvalue(np.where(varies, pvalue, 1.0), request.method)


def _skat(evaluation: Evaluation) -> Result:
    response, gram = evaluation.problem.design.response, evaluation.resolved[0].gram
    assert isinstance(response, LinearResponse)
    if np.isfinite(regularization := evaluation.kernels[0][0].regularization).all():
        (gram,) = Eigensystem.of(gram, evaluation.whole).grams(regularization)
    if (
        response.kinship is not None
        and (scale := evaluation.problem.design.nulls[0].scale) is not None
    ):
        gram = _whitened(gram, scale)
    n = response.count
    terms = np.zeros(n), np.zeros(n), np.ones((1, n))
    if evaluation.problem.design.nulls[0].energy:
        terms = response.score_terms
    statistic, weights = tails.score_statistic(gram, *terms)
    mean, deviation = weights.sum(axis=1), np.sqrt(2 * np.vecdot(weights, weights))
    precision = 1 / np.where(deviation > 0, deviation, np.inf)
    snr, df = (statistic - mean) * precision, tails.chi_square_df(mean, precision)
    result = Result.untested(np.zeros(len(snr), int), statistic, deviation, snr, df)
    return result.with_pvalue(mixture_tail(statistic, weights), "skat")


def _whitened(gram: Gram, scale: Array) -> Gram:
    if gram.factor is None:
        return gram.scaled(scale)
    factor = gram.factor()
    features = np.stack([scale.T @ own for own in factor.features])
    return Gram.from_factor(replace(factor, features=features))


_METHODS: dict[str, Method] = {
    **dict.fromkeys(("auto", "permutation", "wild"), resample),
    **dict.fromkeys(("satterthwaite", "normal"), _he),
    "pearson3": _pearson,
}
