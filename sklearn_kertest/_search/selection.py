"""Rules that choose a candidate: the best score, or He's stability selection."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._binding import is_precomputed
from .._design import MIN_UNITS, Design
from .._engine import tails
from .._engine.candidates import Candidates
from .._engine.draws import Stream, generator
from .._engine.resamplers import Choice
from .._procedure import Evaluation, Family
from .._routing import split_pipeline
from .data import SearchData, take_rows
from .grid import SearchGrid


@dataclass(frozen=True)
class Selector:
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
    scoring: Any
    folds: int | list[np.ndarray] | None
    blind: bool

    @property
    def is_largest_snr(self) -> bool:
        return self.scoring == "snr" and self.folds is None

    def evaluate(self, data: SearchData, design: Design) -> Evaluation:
        families = [
            Family(group.test, data.views[group.head_key].sample, group.regularization)
            for group in self.grid.groups
        ]
        return Evaluation(families, design)

    def choose(
        self, data: SearchData, evaluation: Evaluation
    ) -> tuple[np.ndarray, np.ndarray]:
        """The scores, of shape (n_sets, n_candidates), and each set's choice."""
        design, candidates = evaluation.design, evaluation.candidates
        snr, sets = candidates.snr[..., None], np.arange(len(candidates.snr))
        scores = (
            self._call_scorer(data, design)[None, :, None]
            if callable(self.scoring)
            else self._score(candidates, sets, snr)
        )
        votes = []
        for units in self._remaining(design):
            fold = self.evaluate(data, design.take(units)).candidates
            votes.append(self._vote(fold, sets, fold.snr[..., None]))
        return scores[..., 0], self._best(scores, snr, votes)[:, 0]

    def in_every_resample(self, data: SearchData, evaluation: Evaluation) -> Choice:
        """The same choice as a function of the weights."""
        design, candidates = evaluation.design, evaluation.candidates
        folds = [
            (units, self.evaluate(data, design.take(units)).candidates)
            for units in self._remaining(design)
        ]

        def choose(
            weights: np.ndarray, sets: np.ndarray, snr: np.ndarray
        ) -> np.ndarray:
            votes = [
                self._vote(
                    fold,
                    sets,
                    fold.resampled_snr(fold.null.project(weights[..., units]), sets),
                )
                for units, fold in folds
            ]
            return self._best(self._score(candidates, sets, snr), snr, votes)

        return Choice(candidates, choose)

    def _score(
        self, candidates: Candidates, sets: np.ndarray, snr: np.ndarray
    ) -> np.ndarray:
        if self.scoring == "snr":
            return snr
        alpha = self.grid.groups[0].test.alpha
        return tails.power(snr, candidates.degrees_of_freedom[sets, :, None], alpha)

    def _best(
        self, scores: np.ndarray, snr: np.ndarray, votes: list[np.ndarray]
    ) -> np.ndarray:
        """The choice in each set and draw. Power saturates, so SNR breaks its ties."""
        if not votes:
            return _argmax(scores, snr)
        # The median γ of each kernel; of two in the middle, the less regularised.
        stable = np.sort(votes, axis=0)[len(votes) // 2]
        scores, snr = (np.take_along_axis(a, stable, axis=1) for a in (scores, snr))
        return np.take_along_axis(stable, _argmax(scores, snr)[:, None], axis=1)[:, 0]

    def _vote(self, fold: Candidates, sets: np.ndarray, snr: np.ndarray) -> np.ndarray:
        """Each kernel's γ by criterion (4.4) of He et al.: (sets, kernels, draws)."""
        deviation = fold.gather(lambda statistic: statistic.deviation)[sets]
        numerator = snr * (deviation / self.grid.regularization)[..., None]
        votes = []
        for group in self.grid.groups:
            smallest = numerator[:, group.span].argmax(axis=1, keepdims=True)
            allowed = np.arange(len(group.regularization))[:, None] >= smallest
            best = np.where(allowed, snr[:, group.span], -np.inf).argmax(axis=1)
            votes.append(group.span.start + best)
        return np.stack(votes, axis=1)

    def _remaining(self, design: Design) -> list[np.ndarray]:
        """The units that remain when each fold is dropped."""
        if self.folds is None:
            return []
        if isinstance(self.folds, list):
            masks = [kept[design.first_rows()] for kept in self.folds]
        else:
            part = design.deal(
                self.folds, generator(design.seed, Stream.FOLDS), self.blind
            )
            masks = [part != fold for fold in np.unique(part)]
        if min(mask.sum() for mask in masks) < MIN_UNITS:
            raise ValueError(
                f"Stability selection on {design.n_units} samples leaves fewer than "
                f'{MIN_UNITS} when a fold is dropped. Raise cv, or use selection="max".'
            )
        return list(map(np.flatnonzero, masks))

    def _call_scorer(self, data: SearchData, design: Design) -> np.ndarray:
        """Fit each candidate to the design's rows, and ask the user's scorer."""
        rows, grid = np.sort(design.all_rows()), self.grid
        y, metadata = take_rows(data.y, rows), data.restrict(data.metadata, rows)
        passed = _consumed(self.scoring, metadata)
        scores = []
        for position, number in zip(grid.position, grid.group_of, strict=True):
            view = data.views[grid.groups[number].head_key]
            estimator = with_head(grid.configured(position), view.head)
            test = split_pipeline(estimator)[1].set_params(random_state=design.seed)
            X, inputs = take_rows(data.X, rows), take_rows(view.output, rows)
            if is_precomputed(test.kernel):
                X = inputs = take_rows(inputs.T, rows)
            test.fit(inputs, y, **metadata)
            scores.append(self.scoring(estimator, X, y, **passed))
        if np.isnan(scores).all():
            raise ValueError("scoring returned NaN for every candidate.")
        return np.array(scores, dtype=float)


def with_head(estimator: Any, head: Any) -> Any:
    """Put fitted steps in place of those before a pipeline's test."""
    if head is not None:
        estimator.steps[:-1] = head.steps
    return estimator


def _consumed(scorer: Callable[..., float], metadata: dict[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(scorer).parameters
    takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    return {k: v for k, v in metadata.items() if takes_all or k in parameters}


def _argmax(scores: np.ndarray, tie_breaker: np.ndarray) -> np.ndarray:
    best = scores == np.nanmax(scores, axis=1, keepdims=True)
    return np.where(best, tie_breaker, -np.inf).argmax(axis=1)
