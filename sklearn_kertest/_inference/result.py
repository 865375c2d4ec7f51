"""What a caller asks of a test, and the answer."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from .ties import Ties


@dataclass(frozen=True)
class Request:
    """How a caller wants its p-values."""

    method: str
    n_resamples: int | None
    #: The level at which they will be judged.
    level: float
    #: Whether to return the resampled statistics.
    keep: bool = False
    #: Whether to give every set all of the resamples, as Westfall–Young needs.
    complete: bool = False
    #: Whether the order of magnitude will do for p-values beyond the resamples.
    rough: bool = False


@dataclass(frozen=True)
class Resamples:
    """The SNRs that each set was compared with."""

    observed: np.ndarray
    #: Less the observed SNR, of shape (n_sets, n_draws). A tie is exactly 0.
    excess: np.ndarray
    ties: Ties
    #: Whether the draws are all arrangements.
    exhaustive: bool

    def pvalues(self, snr: np.ndarray) -> np.ndarray:
        """The p-value that other SNRs would have had in the first set."""
        bars = self.ties.lowest_reaching(snr[None])[0] - self.observed[0]
        n_draws = self.excess.shape[1]
        hits = n_draws - np.searchsorted(np.sort(self.excess[0]), bars)
        return (1 + hits) / (1 + n_draws)


@dataclass(frozen=True)
class Result:
    """The answer for each set, about the candidate that was `chosen` there."""

    chosen: np.ndarray
    statistic: np.ndarray
    #: The null standard deviation of `statistic`.
    deviation: np.ndarray
    snr: np.ndarray
    degrees_of_freedom: np.ndarray
    pvalue: np.ndarray
    method: np.ndarray
    #: Whether the p-value is a rough one, which another request could refine.
    is_rough: np.ndarray
    #: In a search, the places of each set's strongest subset; -1 stands for none.
    places: np.ndarray
    resamples: Resamples | None = None

    @classmethod
    def untested(cls, chosen: np.ndarray, *numbers: np.ndarray) -> "Result":
        """From the fields before `pvalue`, which is 1 until a method is applied."""
        statistic, deviation, snr, df = numbers
        ones, method = np.ones(len(chosen)), np.full(len(chosen), "", dtype=object)
        places = np.full((len(chosen), 2), -1)
        return cls(
            chosen, statistic, deviation, snr, df, ones, method, ones < 0, places
        )

    @classmethod
    def assemble(
        cls, pieces: Sequence["Result"], sets: Sequence[np.ndarray]
    ) -> "Result":
        """One result, in the order of the sets' numbers, from those of some each."""
        order = np.argsort(np.concatenate(sets))
        joined = {
            name: np.concatenate([getattr(piece, name) for piece in pieces])[order]
            for name in (field.name for field in fields(cls))
            if name != "resamples"
        }
        return cls(**joined, resamples=pieces[0].resamples if len(order) == 1 else None)

    def with_pvalue(self, pvalue: np.ndarray, method: str) -> "Result":
        methods = np.full(len(pvalue), method, dtype=object)
        return replace(self, pvalue=pvalue, method=methods)

    def or_larger(self, other: "Result", request: Request) -> "Result":
        """The result with each set's p-value raised to that of another."""
        raised = other.pvalue > self.pvalue
        changes = {
            name: np.where(raised, getattr(other, name), getattr(self, name))
            for name in ("pvalue", "method", "is_rough", "deviation")
        }
        source = other if raised.all() and not request.complete else self
        return replace(self, **changes, resamples=source.resamples)
