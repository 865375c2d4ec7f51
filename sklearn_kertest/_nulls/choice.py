"""The one place that chooses a test's units and null, and says why."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from .._data.columns import read_labels
from .._data.features import Features
from .._engine.arrays import standardised, to_host
from .._engine.seeds import Stream, generator
from .arrangements import ranks_within
from .design import Design, Note
from .responses import LinearResponse, LogisticResponse, Response, Scheme
from .serial import autocorrelations, is_autocorrelated, separated_blocks
from .units import Units, deal

RESAMPLING_METHODS = ("auto", "permutation", "wild")

# Random signs are far too conservative for a group of fewer clusters than this.
_FEW_CLUSTERS = 10
# The z-score of a correlation that sizes unrelated to the response seldom reach.
_BY_CHANCE = 2.6
# With fewer blocks, no pattern of signs is rare enough to reject at 0.05.
_MIN_BLOCKS = 6
# Fisher's z of a lag-1 correlation that independent rows never reach.
_BEYOND_CHANCE = 6
# scikit-learn requires that a default estimator fits iris, whose rows stand in groups.
_SMALL_TABLE = 200
# Random frequencies are summed over at most this many pools of rows.
_MAX_POOLS = 512


@dataclass(frozen=True)
class Settings:
    """What the user has asked for, as far as it bears on the null."""

    seed: int
    method: str = "auto"
    #: Whether any kernel has a `regularization`, or has `n_components`.
    regularised: bool = False
    approximate: bool = False


@dataclass(frozen=True)
class FitTarget:
    """What bears on the null in a test of fit."""

    #: The test's `serial`.
    serial: str | bool = "auto"
    #: Whether it is refitted to simulated rows.
    is_family: bool = False
    #: Whether the user has left it at its default.
    is_default: bool = False


def choose_design(
    features: Features,
    against: Response | FitTarget,
    settings: Settings,
    clusters: ArrayLike | None = None,
) -> Design:
    """Choose the units and the schemes of resampling. This changes nothing."""
    n = features.n_rows
    units = Units(n)
    if clusters is not None:
        units = Units.labelled(read_labels(clusters, "clusters", n).values)
    if isinstance(against, FitTarget):
        return _for_target(features, against, units, settings)
    response = against if clusters is None else against.averaged(units)
    assert isinstance(response, LinearResponse)
    design = _for_response(features, response, units, settings)
    constant = "y is constant" + " in each stratum" * (response.strata is not None)
    if settings.method == "skat" and len(response.columns) > 1:
        raise ValueError(
            'method="skat" needs one continuous or binary response. Use method="auto" '
            "for several columns or classes."
        )
    refusal = _refusal(design, settings.method)
    return replace(design, refusal=refusal, why_constant=constant)


def _for_response(
    features: Features, response: LinearResponse, units: Units, settings: Settings
) -> Design:
    notes: list[Note] = []
    schemes: tuple[Scheme, ...] = (Scheme.PERMUTATION,)
    if settings.method == "wild":
        schemes = (Scheme.SIGNS,)
    elif units.sizes is not None and np.ptp(units.sizes):
        units, notes = _with_usable_sizes(features, response, units, settings)
    if isinstance(response, LogisticResponse):
        schemes = (Scheme.FITTED_CLASSES,)
    elif schemes == (Scheme.PERMUTATION,):
        # Permutation fails where the spread is uneven. Signs fail where a few rows
        # carry the statistic, as when a group happens to lack a rare value of X.
        both = "so p is the larger of those from permutation and from random signs"
        if units.sizes is not None and np.ptp(units.sizes):
            schemes = (Scheme.SIGNS, Scheme.PERMUTATION)
            notes.append(Note(f"The clusters differ in size, {both}."))
        elif (
            settings.method == "auto"
            and response.strata is None
            and response.spread_follows_covariates()
        ):
            schemes = (Scheme.PERMUTATION, Scheme.SIGNS)
            notes.append(Note(f"The spread of y follows the covariates, {both}."))
    return Design(units, response, schemes, settings.seed, tuple(notes))


def _with_usable_sizes(
    features: Features, response: LinearResponse, clusters: Units, settings: Settings
) -> tuple[Units, list[Note]]:
    """Cut clusters of unequal size, which are not exchangeable, where signs fail."""
    sizes, classes = clusters.all_sizes(), response.classes
    fewest = len(sizes) // 2 if classes is None else np.bincount(classes).min()
    cap, why = sizes.min(), None
    if fewest < _FEW_CLUSTERS:
        why = "are too few for random signs"
    elif settings.regularised:
        why = "the kernel is regularised"
    elif settings.method not in ("auto", "pearson3"):
        why = f"method={settings.method!r} needs them equal"
    elif features.has_rare_values():
        cap = _highest_unrelated_cap(sizes, response.columns)
        why = "their size follows y while X has rare values"
    if why is None or cap >= sizes.max():
        return clusters, []

    labels = np.empty(clusters.n_rows, int)
    labels[clusters.all_rows()] = clusters.labels()
    shuffled = generator(settings.seed, Stream.THINNING).permutation(len(labels))
    rows = Units.labelled(labels[shuffled], shuffled).all_rows()
    rows = rows[ranks_within(labels[rows]) < cap]
    note = Note(
        f"The clusters differ in size and {why}, so each was cut to at most {cap} "
        f"random row(s): {len(rows):,} of {len(labels):,} rows are tested.",
        warns=True,
    )
    return Units.labelled(labels[rows], rows), [note]


def _highest_unrelated_cap(sizes: np.ndarray, response: np.ndarray) -> int:
    """The highest cap on the sizes that leaves no clear relation to the response.

    Signs and permutation fail together where small clusters gather in one group and
    all happen to lack a rare value.
    """
    n, patterns = len(sizes), standardised(np.r_[response, response**2].T)
    for cap in np.unique(np.geomspace(sizes.min(), sizes.max(), 30).round())[::-1]:
        capped = np.minimum(sizes, int(cap))
        correlations = patterns @ standardised(1 / capped[:, None]).T / (n - 1)
        if np.all(np.abs(correlations) < _BY_CHANCE / n**0.5):
            break
    return int(cap)


def _refusal(design: Design, method: str) -> str | None:
    response = design.response
    if response.classes is not None and response.levels is not None:
        for lone in response.levels[np.bincount(response.classes) == 1].tolist():
            unit = "row" if design.units.rows is None else "cluster"
            return (
                f"Group {lone!r} of y has only one {unit}; a group needs at least two. "
                "Drop it, or merge it with another. To compare two samples, stack "
                "them: fit(*stack_samples(X1, X2)). For a numeric response, use "
                "KernelAssociationTest."
            )
    if method in RESAMPLING_METHODS:
        return None
    if response.strata is not None:
        return (
            f"method={method!r} relies on moments that do not hold within strata. Use "
            'method="auto".'
        )
    permutes = design.schemes[0] is Scheme.PERMUTATION
    if method != "skat" and response.covariates is not None and not permutes:
        return (
            f"method={method!r} relies on permutation moments, which do not hold with "
            'covariates if y is classes or clusters differ in size. Use method="auto" '
            'or method="skat".'
        )
    return None


def _for_target(
    features: Features, target: FitTarget, units: Units, settings: Settings
) -> Design:
    notes: list[Note] = []
    if units.rows is not None and target.serial is True:
        raise ValueError("Give either serial=True or clusters, not both.")
    if units.rows is None and target.serial:
        units, notes = _as_chain(to_host(features.dense_matrix()), target)
    if target.is_family and units.sizes is not None:
        units = replace(units, rows=units.first_rows(), sizes=None)
        text = (
            "A family is compared with simulated rows that are independent, so one row "
            f"of each unit is tested: {units.count:,} of {features.n_rows:,}."
        )
        notes.append(Note(text, warns=True))
    if settings.approximate and units.count > _MAX_POOLS:
        pools = deal(units.count, _MAX_POOLS, generator(settings.seed, Stream.BINS))
        pooled = Units.labelled(pools[units.labels()], units.rows)
        units = replace(pooled, in_series=units.in_series)
    response = Response(units.count)
    return Design(units, response, (Scheme.SIGNS,), settings.seed, tuple(notes))


def _as_chain(X: np.ndarray, target: FitTarget) -> tuple[Units, list[Note]]:
    """Nearly independent blocks, unless X need not be a chain and does not look it."""
    n, certain = len(X), target.serial != "auto"
    if not (certain or is_autocorrelated(X)):
        return Units(n), []
    correlation, time = autocorrelations(X)
    length = math.ceil(2 * time)
    notes = [Note("The rows are a chain, so separated blocks of them are tested.")]
    if math.ceil(n / (2 * length)) < _MIN_BLOCKS:
        steps = np.diff(X, axis=0)
        monotone = (steps >= 0).all(axis=0) | (steps <= 0).all(axis=0)
        certain = certain or bool(np.any(monotone & steps.any(axis=0)))
        message = (
            f"Neighbouring rows of X are so alike (autocorrelation time {time:.0f}) "
            f"that {n} rows leave too few independent blocks. If X is a chain, run it "
            "longer. If its rows are independent but sorted, set serial=False."
        )
        if not certain and correlation < math.tanh(_BEYOND_CHANCE / math.sqrt(n)):
            # Independent rows look like this now and then, and must not be refused.
            length = max(1, n // (2 * _MIN_BLOCKS - 1))
        elif certain or not target.is_default or n >= _SMALL_TABLE:
            raise ValueError(message)
        else:
            # Four blocks, so that the test is defined and rejects at no usual level.
            n, length = n - n % 7, n // 7
            notes.append(Note(f"{message} The p-value is at least 0.125.", warns=True))
    rows, blocks = separated_blocks(n, length)
    return replace(Units.labelled(blocks, rows), in_series=True), notes
