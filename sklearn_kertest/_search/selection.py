"""Rules that choose a candidate: the best score, or He's stability selection."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from sklearn.base import BaseEstimator

from .._base import Metadata
from .._engine.seeds import Stream, generator
from .._inference import tails
from .._inference.problem import Evaluation, Problem
from .._inference.resamplers import Choice
from .._inference.statistic import Statistic
from .._matrices import is_precomputed
from .._nulls.design import Design
from .._nulls.units import MIN_UNITS
from .._routing import split_pipeline
from .data import SearchData, take_rows
from .grid import SearchGrid

Scoring: TypeAlias = str | Callable[..., float]


@dataclass(frozen=True)
class SelectionRule:
    """Scores the candidates of a grid, and chooses one for each set.

    Attributes
    ----------
    scoring : "snr", "power" or a scorer
    folds : None, int or list of ndarray
        None chooses the best score. For stability selection, the number of folds, or
        for each fold which rows of X remain when it is dropped.
    blind : bool
        Whether folds must be made without a look at the response.
    """

    grid: SearchGrid
    scoring: Scoring
    folds: int | list[np.ndarray] | None
    blind: bool

    @property
    def is_largest_snr(self) -> bool:
        return self.scoring == "snr" and self.folds is None

    def evaluate(self, problem: Problem, data: SearchData) -> Evaluation:
        paths = self.grid.paths
        return Evaluation(
            problem, [(p.spec, data.views[p.head_key].features) for p in paths]
        )

    def choose(
        self, data: SearchData, evaluation: Evaluation
    ) -> tuple[np.ma.MaskedArray, np.ndarray]:
        """The scores, masked for degenerate candidates, and each set's choice."""
        problem, statistic = evaluation.problem, evaluation.statistic
        snr, sets = statistic.snr[..., None], np.arange(len(statistic.snr))
        scores = (
            self._call_scorer(self.scoring, data, problem.design)[None, :, None]
            if callable(self.scoring)
            else self._score(statistic, sets, snr)
        )
        votes = []
        for units in self._remaining(problem.design):
            fold = self.evaluate(problem.take(units), data).statistic
            votes.append(self._vote(fold, sets, fold.snr[..., None]))
        degenerate = _is_degenerate(statistic)
        chosen = self._best(scores, snr, votes, degenerate)[:, 0]
        return np.ma.MaskedArray(scores[..., 0], degenerate), chosen

    def in_every_resample(
        self, data: SearchData, problem: Problem, statistic: Statistic
    ) -> Choice:
        """The same choice as a function of the weights."""
        folds = [
            (units, self.evaluate(problem.take(units), data).statistic)
            for units in self._remaining(problem.design)
        ]
        degenerate = _is_degenerate(statistic)

        def choose(
            weights: np.ndarray, sets: np.ndarray, snr: np.ndarray
        ) -> np.ndarray:
            votes = [
                self._vote(fold, sets, fold.snr_at_weights(weights[..., units], sets))
                for units, fold in folds
            ]
            scores = self._score(statistic, sets, snr)
            return self._best(scores, snr, votes, degenerate[sets])

        return Choice(statistic, choose, problem.design.seed)

    def _score(
        self, statistic: Statistic, sets: np.ndarray, snr: np.ndarray
    ) -> np.ndarray:
        if self.scoring == "snr":
            return snr
        alpha = self.grid.paths[0].test.alpha
        return tails.power(snr, statistic.degrees_of_freedom[sets, :, None], alpha)

    def _best(
        self,
        scores: np.ndarray,
        snr: np.ndarray,
        votes: list[np.ndarray],
        degenerate: np.ndarray,
    ) -> np.ndarray:
        """The choice in each set and draw. Power saturates, so SNR breaks its ties."""
        scores = np.where(degenerate[..., None], -np.inf, scores)
        if not votes:
            return _argmax(scores, snr)
        # The median γ of each kernel; of two in the middle, the less regularised.
        stable = np.sort(votes, axis=0)[len(votes) // 2]
        scores, snr = (np.take_along_axis(a, stable, axis=1) for a in (scores, snr))
        return np.take_along_axis(stable, _argmax(scores, snr)[:, None], axis=1)[:, 0]

    def _vote(self, fold: Statistic, sets: np.ndarray, snr: np.ndarray) -> np.ndarray:
        """Each kernel's γ by criterion (4.4) of He et al.: (sets, kernels, draws)."""
        numerator = snr * (fold.deviation[sets] / self.grid.regularization)[..., None]
        votes = []
        for path in self.grid.paths:
            smallest = numerator[:, path.span].argmax(axis=1, keepdims=True)
            allowed = np.arange(len(path.spec.regularization))[:, None] >= smallest
            best = np.where(allowed, snr[:, path.span], -np.inf).argmax(axis=1)
            votes.append(path.span.start + best)
        return np.stack(votes, axis=1)

    def _remaining(self, design: Design) -> list[np.ndarray]:
        """The units that remain when each fold is dropped."""
        if self.folds is None:
            return []
        if isinstance(self.folds, list):
            masks = [kept[design.units.first_rows()] for kept in self.folds]
        else:
            part = design.deal(
                self.folds, generator(design.seed, Stream.FOLDS), self.blind
            )
            masks = [part != fold for fold in np.unique(part)]
        if min(mask.sum() for mask in masks) < MIN_UNITS:
            raise ValueError(
                f"Stability selection on {design.units.count} samples leaves fewer "
                f"than {MIN_UNITS} when a fold is dropped. Raise cv, or use "
                'selection="max".'
            )
        return list(map(np.flatnonzero, masks))

    def _call_scorer(
        self, scorer: Callable[..., float], data: SearchData, design: Design
    ) -> np.ndarray:
        """Fit each candidate to the design's rows, and ask the user's scorer."""
        rows, grid = np.sort(design.units.all_rows()), self.grid
        y, metadata = take_rows(data.y, rows), data.restrict(data.metadata, rows)
        passed = _consumed(scorer, metadata)
        scores = []
        for position, number in zip(grid.position, grid.path_of, strict=True):
            view = data.views[grid.paths[number].head_key]
            estimator = with_head(grid.configured(grid.params[position]), view.head)
            test = split_pipeline(estimator)[1].set_params(random_state=design.seed)
            X, inputs = take_rows(data.X, rows), take_rows(view.output, rows)
            if is_precomputed(test.kernel):
                X = inputs = take_rows(inputs.T, rows)
            test.fit(inputs, y, **metadata)
            scores.append(scorer(estimator, X, y, **passed))
        if np.isnan(scores).all():
            raise ValueError("scoring returned NaN for every candidate.")
        return np.array(scores, dtype=float)


def with_head(estimator: BaseEstimator, head: BaseEstimator | None) -> BaseEstimator:
    """Put fitted steps in place of those before a pipeline's test."""
    if head is not None:
        estimator.steps[:-1] = head.steps
    return estimator


def _consumed(scorer: Callable[..., float], metadata: Metadata) -> Metadata:
    parameters = inspect.signature(scorer).parameters
    takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    return {k: v for k, v in metadata.items() if takes_all or k in parameters}


def _is_degenerate(statistic: Statistic) -> np.ndarray:
    """The candidates that no resample changes. Their SNR of 0 would beat chance."""
    return statistic.deviation == 0


def _argmax(scores: np.ndarray, tie_breaker: np.ndarray) -> np.ndarray:
    best = scores == np.nanmax(scores, axis=1, keepdims=True)
    return np.where(best, tie_breaker, -np.inf).argmax(axis=1)
