"""The one place that chooses a test's units and null, and says why."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._data.columns import Column, read_labels
from .._data.features import Features
from .._engine.seeds import Stream, generator
from .._engine.storage import DENSE_ROWS
from .columns import some_columns
from .dependence import Rows, rows_for_response, rows_for_target
from .design import Design, Note
from .identifiers import identifier_notes
from .responses import LinearResponse, Response, Scheme
from .sizes import trimmed
from .survival import SurvivalResponse
from .units import Units, deal

RESAMPLING_METHODS = ("auto", "permutation", "wild")
#: These reproduce other work, and so keep its model: linear, of independent rows.
PUBLISHED_METHODS = ("satterthwaite", "normal", "skat")

# Random signs are far too conservative for a group of fewer clusters than this.
_FEW_CLUSTERS = 10
# Random frequencies are summed over at most this many pools of rows.
_MAX_POOLS = 512
# Beyond this skewness or excess kurtosis of the residuals, SKAT's tail fails.
_SKEWED, _HEAVY_TAILED = 1.4, 3.0
_BOTH = "so p is the larger of those from permutation and from random signs"


@dataclass(frozen=True)
class Settings:
    """What the user has asked for, as far as it bears on the null."""

    seed: int
    method: str = "auto"
    serial: str | bool = "auto"
    alpha: float = 0.05
    #: Whether any kernel has a `regularization`, or has `n_components`.
    regularised: bool = False
    approximate: bool = False
    #: Whether the rows are genotyped people, and whether each kernel is `Variants`.
    is_genetic: bool = False
    has_only_variants: bool = False
    #: The distinct kernels on y, in a test of independence.
    response_kernels: tuple[Any, ...] = ()


@dataclass(frozen=True)
class FitTarget:
    """What bears on the null in a test of fit."""

    #: Whether it is refitted to simulated rows.
    is_family: bool = False
    #: Whether the clusters are known to be chains.
    has_chains: bool = False


def choose_design(
    features: Features,
    against: LinearResponse | FitTarget,
    settings: Settings,
    clusters: ArrayLike | None = None,
) -> Design:
    """Choose the units and the schemes of resampling. This changes nothing."""
    labels = None
    if clusters is not None:
        labels = read_labels(clusters, "clusters", features.n_rows)
    if isinstance(against, FitTarget):
        design = _for_target(features, against, labels, settings)
        return design if against.is_family else _with_limit(design, settings)
    if settings.method == "skat" and len(against.columns) > 1:
        raise ValueError(
            'method="skat" needs one continuous or binary response. Use method="auto" '
            "for several columns or classes."
        )
    design = _for_response(features, against, labels, settings)
    is_resampled = settings.method in RESAMPLING_METHODS
    by_carriers = (
        is_resampled
        and settings.has_only_variants
        and not settings.response_kernels[1:]
    )
    design = replace(design, is_resampled=is_resampled, by_carriers=by_carriers)
    if settings.method == "skat":
        design = _with_skat_warning(design, features, settings)
    if refusal := _refusal(design, settings.method):
        return replace(design, refusal=refusal)
    return _with_limit(design, settings)


def _for_response(
    features: Features,
    response: LinearResponse,
    clusters: Column | None,
    settings: Settings,
) -> Design:
    method, serial = settings.method, settings.serial
    if response.has_own_units and (clusters is not None or serial is True):
        raise ValueError(
            "clusters and serial=True do not go with survival or kinship. Keep one row "
            "of each cluster; with kinship, let that say which rows belong together."
        )
    # People who share a rare genotype, or stand in order of ancestry, are no copies or
    # series. So a set gets the same test alone as in a scan.
    is_plain = method in PUBLISHED_METHODS or settings.is_genetic
    X = None if is_plain and serial is not True else some_columns(features)
    if X is not None and response.is_flexible and response.covariates is not None:
        response = replace(response, features=X[:, :32])
    if serial is not True and clusters is not None:
        rows = Rows(Units.labelled(clusters.values))
    elif X is None or response.has_own_units:
        rows = Rows(Units(features.n_rows))
    else:
        allows_signs = method in ("auto", "wild")
        rows = rows_for_response(X, response, serial, clusters, allows_signs)
    units, notes = rows.units, list(rows.notes)
    if not settings.is_genetic:
        notes += identifier_notes(features, response.classes)
    if units.differ_in_size and method != "wild":
        units = _with_usable_sizes(features, X, response, units, settings)
        if units.n_rows < rows.units.n_rows:
            text = (
                "The clusters differ too much in size, so small ones were left out or "
                f"large ones cut: {units.n_rows:,} of {rows.units.n_rows:,} rows, in "
                f"{units.count:,} of {rows.units.count:,} clusters, are tested."
            )
            notes.append(Note(text, warns=True))
    if units.rows is not None:
        response = replace(response.averaged(units), blocks=rows.blocks)

    # Permutation fails where the spread is uneven. Signs fail where a few rows carry
    # the statistic, as when a group happens to lack a rare value of X.
    schemes: tuple[Scheme, ...] = (Scheme.PERMUTATION,)
    if own := response.own_scheme(method):
        schemes = (own,)
    elif response.wants_signs and method != "wild" and features.has_rare_values():
        schemes = (Scheme.SIGNS, Scheme.PERMUTATION)
        notes.append(Note(f"X has rare values, {_BOTH}."))
    elif response.wants_signs or method == "wild":
        schemes = (Scheme.SIGNS,)
    elif units.differ_in_size and _suit_signs(response, settings):
        schemes = (Scheme.SIGNS, Scheme.PERMUTATION)
        notes.append(Note(f"The clusters differ in size, {_BOTH}."))
    elif method in RESAMPLING_METHODS and not response.is_flexible:
        schemes = schemes if response.spread is None else (Scheme.STUDENTISED,)
    if Scheme.STUDENTISED in schemes or response.is_weighted:
        notes.append(Note("The spread of y follows the covariates, and is modelled."))
    notes, why = [*notes, *map(Note, response.notes())], response.why_constant
    return Design(units, response, schemes, settings.seed, tuple(notes), None, why)


def _with_skat_warning(
    design: Design, features: Features, settings: Settings
) -> Design:
    """SKAT takes each score to be normal, and that of a rare variant is a few rows."""
    if not (
        design.nulls[0].energy and (settings.is_genetic or features.has_rare_values())
    ):
        return design
    skewness, kurtosis = design.nulls[0].shape[:, 0, 0]
    if abs(skewness) < _SKEWED and kurtosis < _HEAVY_TAILED:
        return design
    is_count = design.response.classes is not None
    cause = "there are too few cases" if is_count else "the residuals of y are skewed"
    text = (
        f'method="skat" is unreliable here: {cause}, so for rare variants its small '
        'p-values are far too small. Use method="auto".'
    )
    return replace(design, notes=(*design.notes, Note(text, warns=True)))


def _suit_signs(means: LinearResponse, settings: Settings) -> bool:
    """Whether random signs can allow for the sizes of these clusters."""
    classes = means.classes
    fewest = means.count // 2 if classes is None else np.bincount(classes).min()
    is_free = settings.method in ("auto", "pearson3") and not settings.regularised
    return is_free and fewest >= _FEW_CLUSTERS


def _with_usable_sizes(
    features: Features,
    X: np.ndarray | None,
    response: LinearResponse,
    clusters: Units,
    settings: Settings,
) -> Units:
    X = some_columns(features) if X is None else X
    means = response.averaged(clusters)
    # Both nulls fail where small clusters gather in a group and all lack a rare value.
    must_match = not _suit_signs(means, settings) or features.has_rare_values()
    units = trimmed(clusters, X, means.columns, means.classes, must_match)
    if not (must_match or _suit_signs(response.averaged(units), settings)):
        return trimmed(clusters, X, means.columns, means.classes, True)
    return units


def _with_limit(design: Design, settings: Settings) -> Design:
    """The design, with a warning if no data could make it reject."""
    if design.units.count > DENSE_ROWS or settings.method not in RESAMPLING_METHODS:
        return design
    count = min(null.n_values if null.energy else np.inf for null in design.nulls)
    if count * settings.alpha >= 1:
        return design
    text = (
        f"The {design.units.count} independent units have only {count:.0f} "
        f"arrangements, so p is at least {1 / count:.3g} and the test cannot reject at "
        f"{settings.alpha:g}."
    )
    return replace(design, notes=(*design.notes, Note(text, warns=True)))


def _refusal(design: Design, method: str) -> str | None:
    response = design.response
    if response.classes is not None and response.levels is not None:
        for lone in response.levels[np.bincount(response.classes) == 1].tolist():
            unit = "row" if design.units.sizes is None else "cluster"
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
    if response.blocks is not None:
        return (
            f"method={method!r} relies on moments that do not hold in a series. Use "
            'method="auto", or serial=False if the rows are independent.'
        )
    permutes = design.schemes[0] is Scheme.PERMUTATION
    is_modelled = response.covariates is not None or isinstance(
        response, SurvivalResponse
    )
    if method != "skat" and is_modelled and not permutes:
        return (
            f"method={method!r} relies on permutation moments, which do not hold for "
            "survival, or with covariates if y is classes or clusters differ in size. "
            'Use method="auto" or method="skat".'
        )
    return None


def _for_target(
    features: Features, target: FitTarget, clusters: Column | None, settings: Settings
) -> Design:
    X, serial = some_columns(features), settings.serial
    rows = rows_for_target(X, serial, clusters, target.has_chains, target.is_family)
    units, notes = rows.units, list(rows.notes)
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
