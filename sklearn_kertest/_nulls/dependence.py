"""Finding the units among rows that come with no clusters, or with few chains."""

from dataclasses import dataclass, replace

import numpy as np

from .._data.columns import Column
from .autocorrelation import chance
from .copies import find_copies
from .design import Note
from .responses import LinearResponse, LogisticResponse
from .serial import Series, as_series, declared_series, find_series
from .units import Units

# With fewer blocks a group, a series cannot be told from rows that stand in order.
_FEWEST_BLOCKS = 5
# With fewer units, no pattern of signs is rare enough to reject at 0.05.
_FEWEST_SIGNS = 6
# So many chains are units enough, and clusters from the first number on are left whole.
_FEW_CHAINS, _MANY_CHAINS = 10, 24
_SMALL_STRATUM = 10


@dataclass(frozen=True)
class Rows:
    """The units, with the blocks among them that share a sign."""

    units: Units
    notes: tuple[Note, ...] = ()
    blocks: np.ndarray | None = None


def rows_for_response(
    X: np.ndarray,
    response: LinearResponse,
    serial: str | bool,
    clusters: Column | None,
    allows_signs: bool,
) -> Rows:
    """Blocks of a series, or else rows less their copies. X is some of its columns."""
    known = [a for a in (response.values, response.covariates) if a is not None]
    others = np.concatenate(known, axis=1) if known else None
    rows = Rows(Units(len(X)))
    if serial is not True:
        if response.strata is not None:
            known.append(response.strata[:, None].astype(float))
        copies = find_copies(X, np.concatenate(known, axis=1) if known else None)
        if copies is not None and (kept := _one_of_each(copies, response)) is not None:
            rows = Rows(Units(len(kept), kept), (_copies_note(copies),))
    if not serial or not len(response.columns):
        return rows

    strata, residuals = response.strata, response.residuals[:8]
    groups, declared = response.classes, serial is True
    is_paired = strata is not None and bool(
        np.median(np.bincount(strata)) < _SMALL_STRATUM
    )
    if strata is not None and is_paired:
        # The steps of the series are the strata, each with its contrast.
        contrasts = np.array([np.bincount(strata, residuals[0] * x) for x in X.T]).T
        series = find_series(contrasts, is_declared=declared)
    else:
        if strata is not None:
            cells = strata if groups is None else strata * len(X) + groups
            groups = np.unique(cells, return_inverse=True)[1]
        series = find_series(X, groups, residuals, others, declared)
    if series is None:
        return rows
    if clusters is not None and not is_paired:
        series = replace(series, chains=clusters.values)
    found = _blocks_of_groups(series, response) if not is_paired else None
    if found is None:
        found = _signed_blocks(series, response, is_paired, allows_signs)
    if found.units.count:
        return found
    return replace(rows, notes=rows.notes + _too_few_blocks(series, declared))


def _one_of_each(copies: np.ndarray, response: LinearResponse) -> np.ndarray | None:
    """A row of each set of copies: where their classes differ, that of the rarer."""
    if response.classes is None:
        return np.unique(copies, return_index=True)[1]
    sizes = np.bincount(response.classes)
    order = np.argsort(sizes[response.classes], kind="stable")
    kept = np.sort(order[np.unique(copies[order], return_index=True)[1]])
    left = np.bincount(response.classes[kept], minlength=len(sizes))
    # A sample that is compared with itself has nothing else.
    return kept if np.all(left >= np.minimum(sizes, np.maximum(sizes / 3, 2))) else None


def _copies_note(copies: np.ndarray) -> Note:
    count = len(copies) - copies.max() - 1
    return Note(f"{count:,} row(s) repeat another, and each counts as one with it.")


def _blocks_of_groups(series: Series, response: LinearResponse) -> Rows | None:
    """Blocks to permute, if the groups come one after another; no units if too few."""
    if response.classes is None or isinstance(response, LogisticResponse):
        return None
    order, cells = series.order, response.classes
    if response.strata is not None:
        cells = response.strata * response.count + cells
    changes = np.diff(cells[order]).astype(bool) | np.diff(series.chains[order]).astype(
        bool
    )
    runs = np.r_[0, np.cumsum(changes)]
    if runs[-1] >= 2 * len(np.unique(cells)) * (series.chains.max() + 1):
        return None
    period = series.period(np.bincount(response.classes).min(), _FEWEST_BLOCKS)
    if period is not None:
        places, blocks = series.blocks(runs, min(period, np.bincount(runs).max()))
        counts = np.bincount(cells := response.classes[order[places]], minlength=1)
        if len(np.unique(cells)) > response.classes.max() and counts.min() >= (
            _FEWEST_BLOCKS * np.count_nonzero(blocks == 0)
        ):
            return _as_units(order[places], blocks)
        if runs[-1] > response.classes.max():
            return None
    return Rows(Units(0))


def _signed_blocks(
    series: Series, response: LinearResponse, is_paired: bool, allows_signs: bool
) -> Rows:
    """Blocks of single rows, since y changes within them; no units if too few."""
    order = series.order
    period = series.period(
        len(order), _FEWEST_SIGNS if is_paired else 2 * _FEWEST_BLOCKS
    )
    if period is None:
        return Rows(Units(0))
    runs = series.chains[order]
    places, blocks = series.blocks(runs, min(period, np.bincount(runs).max()))
    block_of = np.full(len(order), -1)
    block_of[order[places]] = blocks
    block_of = block_of[response.strata] if is_paired else block_of
    rows = np.flatnonzero(block_of >= 0)
    if response.classes is not None:
        met = np.unique(np.c_[response.classes, block_of][rows], axis=0)[:, 0]
        if (
            np.bincount(met, minlength=response.classes.max() + 1).min()
            < _FEWEST_BLOCKS
        ):
            return Rows(Units(0))
    elif not allows_signs and response.strata is None:
        return _as_units(rows, block_of[rows])
    units = Units(len(rows), rows, in_series=True)
    return Rows(units, _blocks_note(blocks), block_of[rows])


def _as_units(rows: np.ndarray, blocks: np.ndarray) -> Rows:
    return Rows(
        replace(Units.labelled(blocks, rows), in_series=True), _blocks_note(blocks)
    )


def _blocks_note(blocks: np.ndarray) -> tuple[Note, ...]:
    count = blocks.max() + 1
    return (Note(f"The rows are a series, so {count:,} separated blocks are tested."),)


def _too_few_blocks(series: Series, is_declared: bool) -> tuple[Note, ...]:
    text = (
        f"Rows up to {series.reach:,} apart are alike, which leaves too few "
        "independent blocks."
    )
    if is_declared:
        raise ValueError(
            f"{text} Run the chain or the series for longer. If the rows are "
            "independent, set serial=False."
        )
    text += (
        " The p-value takes the rows as independent. If they only stand in some order, "
        "set serial=False. If they are a series, it is too short and p is too small."
    )
    return (Note(text, warns=series.is_certain),)


def rows_for_target(
    X: np.ndarray,
    serial: str | bool,
    clusters: Column | None,
    are_chains: bool,
    thins: bool,
) -> Rows:
    """Blocks of chains, whole clusters, or rows with their copies.

    `thins` asks for blocks of one row.
    """
    n, declared = len(X), serial is True or (are_chains and serial is not False)
    series = None
    if clusters is None:
        _check_moved(X, np.zeros(n, int), None)
        if serial:
            series = declared_series(X, None) if declared else find_series(X)
    else:
        _check_moved(X, clusters.values, clusters.levels)
        count = clusters.values.max() + 1
        if declared or (serial and count < _FEW_CHAINS and _move_slowly(X, clusters)):
            series = declared_series(X, clusters.values)
    notes: tuple[Note, ...] = ()
    if series is not None:
        if clusters is None and series.chains.any():
            _check_moved(X, series.chains, np.arange(series.chains.max() + 1))
        if found := _blocks_of_chains(series, thins):
            return found
        if declared or clusters is None:
            notes = _too_few_blocks(series, declared)
    if clusters is not None:
        return Rows(Units.labelled(clusters.values))
    if notes or (copies := find_copies(X, None)) is None:
        return Rows(Units(n), notes)
    if thins:
        kept = np.unique(copies, return_index=True)[1]
        return Rows(Units(len(kept), kept), (_copies_note(copies),))
    # Sharing a sign is right for a chain's refused moves too, which must all count.
    return Rows(Units.labelled(copies), (_copies_note(copies),))


def _move_slowly(X: np.ndarray, clusters: Column) -> bool:
    """Whether clusters are better taken for chains: they look it, or are too few."""
    order = np.argsort(clusters.values, kind="stable")
    labels = clusters.values[order]
    return labels[-1] + 1 < _FEWEST_SIGNS or chance(*as_series(X[order], labels)) < 0.01


def _blocks_of_chains(series: Series, thins: bool) -> Rows | None:
    order = series.order
    runs, period = series.chains[order], series.period(len(order), _FEWEST_SIGNS)
    n_chains, shortest = runs[-1] + 1, np.bincount(runs).min()
    if period is not None and thins:
        rows = order[:: series.reach + 1]
        text = (
            "A family is compared with simulated rows that are independent, so the "
            f"chain is thinned to {len(rows):,} of {len(order):,} rows."
        )
        return Rows(Units(len(rows), rows, in_series=True), (Note(text, warns=True),))
    if n_chains >= _FEWEST_SIGNS and (
        period is None or n_chains >= _MANY_CHAINS or shortest < 2 * period
    ):
        text = f"The rows are {n_chains:,} chains, each of which is one unit."
        return Rows(
            replace(Units.labelled(series.chains), in_series=True), (Note(text),)
        )
    if period is None:
        return None
    # Each chain gets its share of the blocks, rounded up.
    period = shortest // -(-shortest // period) if shortest > period / 2 else period
    places, blocks = series.blocks(runs, period)
    return _as_units(order[places], blocks) if blocks[-1] + 1 >= _FEWEST_SIGNS else None


def _check_moved(X: np.ndarray, chains: np.ndarray, names: np.ndarray | None) -> None:
    """A stuck chain shares one sign, which hides it however wrong it is."""
    first = (
        np.unique(chains, return_index=True)[1] if chains.any() else np.zeros(1, int)
    )
    n_moves = np.bincount(chains, (X[first[chains]] != X).any(axis=1))
    is_stuck = (n_moves == 0) & (np.bincount(chains) >= min(10, len(X)))
    if is_stuck.any():
        which = (
            "The chain"
            if names is None
            else f"Chain {names.tolist()[is_stuck.argmax()]!r}"
        )
        raise ValueError(
            f"{which} never moved: all its rows are equal, so it is no sample of a "
            "density. Check the sampler's step size and its starting point."
        )
