"""Small p-values by multilevel splitting (subset simulation; Au and Beck, 2001).

The chance of a rare event is a product of shares that are each about a tenth. Markov
chains sample the null given that the statistic is above a bar. The top tenth of their
states sets the next bar and starts the next chains, until the bar is what was observed.

Each candidate of a search has a bar of its own, and one that is passed will do. So a
candidate whose tail matters only far out is not lost on the way there.
Candidates that have `shares` keep their bars at tails in those proportions, until the
last of them reaches what it showed itself. That calibrates the smallest of their
p-values, with no approximation of any tail.
"""

import math
from dataclasses import dataclass, fields, replace

import numpy as np

from .._engine.arrays import memory_budget, spans
from .._engine.seeds import Stream, generator
from .._engine.storage import Dense, Evaluator
from .._engine.tasks import map_threads
from .._nulls.arrangements import Arrangements
from .._nulls.patterns import Patterns
from .importance import with_jumps
from .statistic import Statistic

#: No p-value is told from another below this.
BOUND = 1e-12

_KEPT_SHARE = 0.1
_ACCEPTED_SHARE = 0.35
# The chains start from these draws, which no other use of the stream reaches.
_FIRST_DRAW = 2**41
# Chains inherit their errors from level to level, which their own spread cannot show.
_INHERITANCE = 2.5


@dataclass(frozen=True)
class Effort:
    n_chains: int
    #: The steps of each chain in a round. A level takes one round, unless it stalls.
    n_steps: int
    most_rounds: int


PRECISE, ROUGH = Effort(96, 16, 24), Effort(32, 16, 8)
# Where steps are cheap, less noise is worth having, since it is charged to the p-value.
_AMPLE = Effort(256, 12, 24)


@dataclass
class _Climb:
    """Where each set stands. SNRs are less the observed one."""

    sets: np.ndarray
    margin: np.ndarray
    #: The candidates' own observed values.
    own: np.ndarray
    #: Whether the targets are the last.
    is_last: np.ndarray
    #: The chains stay at or above one of these: (sets, candidates).
    bars: np.ndarray
    #: The next bars, and how many states of each chain have reached them.
    targets: np.ndarray
    counts: np.ndarray
    n_rounds: np.ndarray
    #: States that have reached them, to start the next chains from.
    starts: np.ndarray
    start_values: np.ndarray
    #: The share of the rows that a step changes.
    stride: np.ndarray
    #: The logarithm of the chance of reaching `bars`, and its variance.
    log_chance: np.ndarray
    variance: np.ndarray

    def take(self, kept: np.ndarray) -> "_Climb":
        return _Climb(*(getattr(self, field.name)[kept] for field in fields(self)))


def tail_by_splitting(
    statistic: Statistic,
    sets: np.ndarray,
    observed: np.ndarray,
    effort: Effort,
    seed: int,
) -> np.ndarray:
    """The chance that any candidate reaches `observed[sets]`; at least `BOUND`."""
    if isinstance(statistic.binned, Patterns):
        effort = _AMPLE if effort is PRECISE else effort
    elif statistic.binned is not None:
        # Chains over a few bins forget their start sooner.
        effort = replace(effort, n_steps=effort.n_steps // 2)
    arrangements, n_states = statistic.arrangements, effort.n_chains * effort.n_steps
    draws = range(_FIRST_DRAW, _FIRST_DRAW + n_states)
    pieces = [draws[piece] for piece in spans(0, n_states, effort.n_chains)]
    first = np.stack([arrangements.draw(p).astype(arrangements.dtype) for p in pieces])
    # Whole matrices round alike whichever sets share their batch; factors do not.
    storages = [part.form.storage for part in statistic.parts]
    dtype = "float32" if any(isinstance(s, Dense) for s in storages) else "float64"
    margin, tail = statistic.ties(dtype).margin(observed), np.ones(len(observed))
    stalled, n_candidates = np.zeros(len(observed), bool), statistic.snr.shape[1]
    lowest = np.repeat((observed - margin)[:, None], n_candidates, axis=1)

    def evaluator(some: np.ndarray) -> Evaluator:
        evaluate = statistic.snr_at(some, dtype, observed[some])
        if arrangements.n_rows < 400:
            return evaluate
        # Fixed pieces, since BLAS's sums would depend on its number of threads.
        pieces = spans(0, effort.n_chains, 48)
        return lambda states: np.dstack(
            map_threads(lambda s: evaluate(states[:, s]), pieces)
        )

    def run(some: np.ndarray) -> None:
        rng, count = generator(seed, Stream.CHAINS), len(some)
        climb = _Climb(
            sets=some,
            margin=margin[some, None],
            own=(statistic.snr - observed[:, None])[some],
            is_last=np.zeros(count, dtype=bool),
            bars=np.full((count, n_candidates), -np.inf),
            targets=np.zeros((count, n_candidates)),
            counts=np.zeros((count, effort.n_chains)),
            n_rounds=np.zeros(count),
            starts=np.repeat(first[:1], count, axis=0),
            start_values=np.zeros((count, effort.n_chains, n_candidates)),
            stride=np.full(count, 0.3),
            log_chance=np.zeros(count),
            variance=np.zeros(count),
        )
        evaluate = evaluator(some)
        # Each set takes them as its own, so its sums do not depend on the others.
        states = np.broadcast_to(first, (count, *first.shape))
        values = np.concatenate(
            [evaluate(step) for step in states.swapaxes(0, 1)], axis=2
        )
        while True:
            stalled[climb.sets] |= climb.n_rounds == effort.most_rounds - 1
            current, done = _take_stock(
                climb, states, values, effort, rng, statistic.shares
            )
            if statistic.shares is not None:
                ends = observed[climb.sets, None] + climb.bars
                lowest[climb.sets] = np.where(
                    climb.is_last[:, None], ends, lowest[climb.sets]
                )
            # Noise of variance σ² in ln p would raise the level by a factor of e^σ².
            tail[climb.sets] = np.exp(climb.log_chance + _INHERITANCE * climb.variance)
            done |= tail[climb.sets] <= BOUND
            if done.all():
                return
            if done.any():
                climb, current = climb.take(~done), [part[~done] for part in current]
                evaluate = evaluator(climb.sets)
            states, values = _walk(climb, current, evaluate, arrangements, effort, rng)

    width = statistic.null.weights.size if statistic.binned is None else 1024
    per_step = effort.n_chains * (width + 7 * n_candidates + statistic.width)
    size = min(2**18, memory_budget() // (8 * effort.n_steps)) // per_step
    map_threads(run, [sets[some] for some in spans(0, len(sets), size)])
    tail = with_jumps(statistic, sets, lowest, tail[sets], stalled[sets], seed)
    return tail.clip(BOUND, 1)


def _take_stock(
    climb: _Climb,
    states: np.ndarray,
    values: np.ndarray,
    effort: Effort,
    rng: np.random.Generator,
    shares: np.ndarray | None,
) -> tuple[list[np.ndarray], np.ndarray]:
    """Count a round, and go up a level where it will do.

    `states` has shape (sets, steps, chains, rows), and `values` (sets, candidates,
    states). Return the state and the values of each chain, and which sets have ended.
    """
    n_sets, n_steps, n_chains, _ = states.shape
    each = np.arange(n_sets)[:, None]
    if shares is None:
        targets = _next_bars(values, climb.bars, climb.margin)
        is_last = (targets == -climb.margin).all(axis=1)
    else:
        targets, is_last = _bars_of_equal_tails(values, climb, shares)
    climb.is_last = np.where(climb.n_rounds == 0, is_last, climb.is_last)
    climb.targets = np.where(climb.n_rounds[:, None] == 0, targets, climb.targets)
    inside = _reach(values, climb.targets)
    found = inside.sum(axis=1, keepdims=True)
    climb.counts += inside.reshape(n_sets, n_steps, n_chains).sum(axis=1)
    climb.n_rounds += 1
    total = climb.counts.sum(axis=1)

    # Even picks among those found replace the starts of earlier rounds in proportion.
    places = ((np.arange(n_chains) + rng.random()) / n_chains * found).astype(int)
    picks = np.argsort(~inside, axis=1, kind="stable")[each, places]
    renewed = rng.random(n_chains) * total[:, None] < found
    picked = states[each, picks // n_chains, picks % n_chains]
    climb.starts = np.where(renewed[..., None], picked, climb.starts)
    picked = values[each, :, picks]
    climb.start_values = np.where(renewed[..., None], picked, climb.start_values)

    # A share that few chains have seen is too noisy, so such a level draws more.
    passed = np.count_nonzero(climb.counts, axis=1) >= n_chains // 5
    passed |= climb.n_rounds >= effort.most_rounds
    # Where none is ever seen, one chain's worth is an estimate on the large side.
    seen = np.where(total > 0, total, n_steps)
    climb.log_chance += passed * np.log(seen / (climb.n_rounds * n_steps * n_chains))
    climb.variance += passed * n_chains * climb.counts.var(axis=1) / seen**2
    ended = passed & ((total == 0) | climb.is_last)
    climb.bars[passed] = climb.targets[passed]
    climb.counts[passed], climb.n_rounds[passed] = 0, 0
    return [
        np.where(passed[:, None, None], climb.starts, states[:, -1]),
        np.where(passed[:, None, None], climb.start_values.mT, values[..., -n_chains:]),
    ], ended


def _reach(values: np.ndarray, bars: np.ndarray) -> np.ndarray:
    """Whether any candidate is at or above its bar: (sets, states)."""
    return np.logical_or.reduce(values >= bars[..., None], axis=1)


def _next_bars(values: np.ndarray, bars: np.ndarray, margin: np.ndarray) -> np.ndarray:
    """A bar for each candidate, such that about a tenth of the states reach one."""
    ordered, rank = np.sort(values, axis=2), int(_KEPT_SHARE * values.shape[2])

    def limited(proposed: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum(proposed, bars), -margin)

    def share(proposed: np.ndarray) -> np.ndarray:
        return _reach(values, proposed).mean(axis=1, keepdims=True)

    def at(ranks: np.ndarray) -> np.ndarray:
        places = -np.maximum(ranks, 1).astype(int)[..., None]
        return limited(np.take_along_axis(ordered, places, axis=2)[..., 0] - margin)

    # A candidate that has further to go than others keeps fewer of the states.
    gaps = 1 + np.maximum(-ordered[..., -rank], 0)
    ranks = rank * np.maximum((gaps.min(axis=1, keepdims=True) / gaps) ** 4, 1 / 4)
    chosen = at(ranks)
    for halvings in range(1, min(math.ceil(math.log2(bars.shape[1])), 4) + 1):
        is_many = share(chosen) > 1.5 * _KEPT_SHARE
        chosen = np.where(is_many, at(ranks / 2**halvings), chosen)
    # On a lattice most states may tie; then only those strictly above make a level.
    above = limited(ordered[..., -rank] + margin)
    chosen = np.where(share(chosen) > 0.5, above, chosen)
    last = np.broadcast_to(-margin, bars.shape)
    return np.where(share(last) >= _KEPT_SHARE / 2, last, chosen)


def _bars_of_equal_tails(
    values: np.ndarray, climb: _Climb, shares: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Bars that each keep their share of the states, and whether they are the last."""
    ordered, n_states = np.sort(values, axis=2), values.shape[2]
    margin = np.maximum(climb.margin, 1e-4 * np.abs(ordered[..., -1]))
    own, rank = climb.own - climb.margin, 0.7 * _KEPT_SHARE * n_states
    reached = np.count_nonzero(values >= own[..., None], axis=2) / shares
    fewest = reached.min(axis=1, keepdims=True)
    is_last = fewest >= rank / 2
    ranks = np.where(is_last, fewest, rank) * shares
    places = -ranks.round().clip(1, n_states).astype(int)[..., None]
    at = np.take_along_axis(ordered, places, axis=2)[..., 0]
    # On a lattice, the ties at a bar may be far more than its share. It then goes above
    # them, unless none is seen there and the candidate has further to go.
    n_tied = np.count_nonzero(values >= (at - margin)[..., None], axis=2)
    may_rise = (ordered[..., -1] > at + margin) | (at >= own) | (n_tied > n_states / 2)
    bars = np.where((n_tied > 2 * ranks) & may_rise, at + margin, at - margin)
    # The candidate with the smallest p-value stops at its own value.
    bars = np.where(reached == fewest, np.minimum(bars, own), bars)
    return np.maximum(bars, climb.bars), is_last[:, 0]


def _walk(
    climb: _Climb,
    current: list[np.ndarray],
    evaluate: Evaluator,
    arrangements: Arrangements,
    effort: Effort,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """One round of steps, each taken if it stays at or above a bar."""
    (state, value), states, values = current, [], []
    for _ in range(effort.n_steps):
        proposal = arrangements.nudge(state, climb.stride, rng)
        proposed = evaluate(proposal)
        taken = _reach(proposed, climb.bars)
        state = np.where(taken[..., None], proposal, state)
        value = np.where(taken[:, None], proposed, value)
        states.append(state)
        values.append(value)
        change = np.exp(taken.mean(axis=1) - _ACCEPTED_SHARE)
        climb.stride = (climb.stride * change).clip(1 / arrangements.n_rows, 0.5)
    return np.stack(states, axis=1), np.concatenate(values, axis=2)
