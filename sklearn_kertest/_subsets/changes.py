"""Which columns differ, how and by how much, with the family-wise error held."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass

import numpy as np

from .._data.features import Features
from .._engine.arrays import ALL, Index, spans
from .._engine.storage import Evaluator
from .._engine.tasks import map_threads
from .._inference.splitting import BOUND
from .._nulls.arrangements import Arrangements
from .._nulls.design import Design
from .._nulls.responses import LinearResponse
from .._nulls.survival import SurvivalResponse
from .evidence import Evidence
from .scores import ALL_MISSING, LOCATION, NO_COLUMN, POLYNOMIALS, VALUE, missing_scores

# The draws resolve a twenty-fifth of the level.
_HITS = 25
# A column that separates the groups gets the effect of this correlation.
_LARGEST = 0.99


@dataclass(frozen=True)
class Findings:
    """For each column of one set: its evidence, and the score that describes it."""

    evidence: np.ndarray
    #: -1 for a column that has no score.
    scores: np.ndarray

    @classmethod
    def of(cls, evidence: Evidence, width: int) -> "Findings":
        squares, alone, joint = (a[0] for a in evidence.observed)
        first, second = evidence.members.first[0], evidence.members.second[0]
        is_named = _is_named(evidence)[0]
        singles = np.flatnonzero(is_named & (second == NO_COLUMN))
        found, scores = np.full(width, -np.inf), np.full(width, -1)
        np.maximum.at(found, first[singles], alone[singles])
        found[: len(joint)] = np.maximum(found[: len(joint)], joint)
        # Of two categories, the one that has grown is named.
        sizes = squares * (1 + 1e-3 * np.sign(_sums(evidence)[0]))
        singles = singles[np.argsort(sizes[singles])]
        scores[first[singles]] = singles

        # What changes in one column changes its products too, with no fault of others.
        pairs = np.flatnonzero(is_named & (second != NO_COLUMN))
        own = np.maximum(found[first[pairs]], found[second[pairs]])
        pairs = pairs[(alone[pairs] > np.maximum(own, 0)) & (own < 1)]
        for pair in pairs[np.argsort(alone[pairs])]:
            at = [first[pair], second[pair]]
            found[at], scores[at] = alone[pair], pair
        return cls(found, scores)

    def of_levels(self, evidence: Evidence) -> np.ndarray:
        """`scores`, with that of its location for each column that has one."""
        members, scores = evidence.members, self.scores.copy()
        is_level = [kind.words == LOCATION.words for kind in evidence.kinds]
        own = np.flatnonzero(np.array([*is_level, False])[members.kind[0]])[::-1]
        scores[members.first[0, own]] = own
        return scores


def _is_named(evidence: Evidence) -> np.ndarray:
    is_named = [kind.words is not None for kind in evidence.kinds]
    return np.array([*is_named, False])[evidence.members.kind]


def _sums(evidence: Evidence) -> np.ndarray:
    return evidence.null.weights.astype(np.float32) @ evidence.vectors[0].T


def rough_pvalues(evidence: Evidence, findings: Findings) -> np.ndarray:
    """Šidák's correction of the approximate tails."""
    return -np.expm1(-evidence.named_share * np.exp(-findings.evidence.clip(-30, 30)))


def resampled_pvalues(
    evidence: Evidence,
    findings: Findings,
    sums_at: Callable[[Index, str], Evaluator],
    arrangements: Arrangements,
    alpha: float,
) -> np.ndarray:
    """Against the largest evidence of any column (Westfall and Young, 1993)."""
    sums, largest = (
        sums_at(ALL, "float32"),
        evidence.largest(ALL, "float32", _is_named(evidence)),
    )

    def some(piece: slice) -> np.ndarray:
        draws = arrangements.draw(range(piece.start, piece.stop))
        return largest(sums(draws[None]))[0]

    maxima = np.concatenate(map_threads(some, spans(0, count_draws(alpha), 256)))
    return adjusted_pvalues(
        findings.evidence, maxima, rough_pvalues(evidence, findings)
    )


def count_draws(alpha: float) -> int:
    return min(round(_HITS / alpha), 10_000) - 1


def adjusted_pvalues(
    observed: np.ndarray, maxima: np.ndarray, rough: np.ndarray
) -> np.ndarray:
    """From the largest evidence in each draw, and beyond them the `rough` ones."""
    n_draws = len(maxima)
    hits = n_draws - np.searchsorted(np.sort(maxima), observed - 2e-3)
    beyond = rough.clip(BOUND, 1 / (1 + n_draws))
    return np.where(hits > 0, (1 + hits) / (1 + n_draws), beyond)


def describe(
    evidence: Evidence, scores: np.ndarray, features: Features, design: Design
) -> tuple[np.ndarray, np.ndarray]:
    """The effect along each column's score, and the change in words."""
    effects, words = np.zeros(len(scores)), np.full(len(scores), "", dtype=object)
    places = np.flatnonzero(scores >= 0)
    scores, members = scores[places], evidence.members
    vectors = evidence.vectors[0, scores] * evidence.dilution[0, scores, None]
    if not features.are_finite():
        # A score of numbers is 0 in the gaps, which say nothing of the effect.
        of_numbers = [kind in (*POLYNOMIALS, VALUE) for kind in evidence.kinds]
        for k in np.flatnonzero(np.array(of_numbers, bool)[members.kind[0, scores]]):
            vectors[k] /= np.mean(~np.isnan(features.cells([0], places[[k]]))) ** 0.5
    effects[places], where = effects_along(vectors, design)
    for place, score, ending in zip(places.tolist(), scores, where, strict=True):
        kind = evidence.kinds[members.kind[0, score]]
        assert kind.words is not None
        is_date = place in features.schema.dates and kind in (LOCATION, VALUE)
        text = (("later", "earlier") if is_date else kind.words)[
            int(effects[place] < 0)
        ]
        if "{" in text:
            other = members.first[0, score] + members.second[0, score] - place
            text = text.format(
                value=name_of_value(features, place, members.marks[0, score]),
                other=repr(features.labels[other]),
            )
        words[place] = text + ending
    return effects, words


def name_of_value(features: Features, place: int, mark: float) -> str:
    levels: tuple[Hashable, ...] | None = features.schema.levels.get(place)
    if levels is not None:
        if mark >= len(levels):
            return "rare categories"
        level = levels[int(mark)]
        return repr(level) if isinstance(level, str) else str(level)
    if place in features.schema.dates and mark == mark:
        return str(np.datetime64(int(mark), "s")).removesuffix("T00:00:00")
    return f"{mark:g}"


def effects_along(vectors: np.ndarray, design: Design) -> tuple[np.ndarray, list[str]]:
    """In standard deviations, with the class or the response that each is about."""
    response = design.response
    if not isinstance(response, LinearResponse):
        r = (vectors.sum(axis=1) / vectors.shape[1] ** 0.5).clip(-_LARGEST, _LARGEST)
        return r / np.sqrt(1 - r * r), [""] * len(vectors)
    if not len(vectors):
        return np.empty(0), []
    residuals, endings = response.contrasts()
    norms = np.sqrt(np.vecdot(residuals, residuals))
    correlations = vectors @ residuals.T / np.where(norms > 0, norms, 1)
    which = np.abs(correlations).argmax(axis=1)
    r = np.take_along_axis(correlations, which[:, None], 1)[:, 0].clip(-1, 1)
    if response.classes is not None:
        shares = np.unique(response.classes, return_counts=True)[1] / response.count
        r = r.clip(-_LARGEST, _LARGEST)
        r = r / np.sqrt((1 - r * r) * (shares * (1 - shares))[which])
    return r, [endings[k] for k in which]


def direction(design: Design) -> str:
    """What words such as "higher" compare."""
    response = design.response
    if not isinstance(response, LinearResponse):
        return "against the target"
    if isinstance(response, SurvivalResponse):
        return "where the hazard is higher"
    if response.classes is None or response.levels is None:
        return "where y is larger"
    levels = sorted(response.levels.tolist())
    names = [repr(g) if isinstance(g, str) else f"group {g}" for g in levels]
    return f"in {names[1]} than in {names[0]}" if len(levels) == 2 else "by group"


def missing_text(features: Features, design: Design, alpha: float) -> str | None:
    """Where the gaps by themselves are enough to reject."""
    features = features.take_rows(design.units.rows)
    evidence = Evidence(missing_scores(features), design.units, design.nulls[0], 1)
    findings = Findings.of(evidence, len(features.labels))
    pvalues = rough_pvalues(evidence, findings)
    words = describe(evidence, findings.scores, features, design)[1]
    found = [
        f"{features.labels[j]!r} is {words[j]}"
        for j in np.argsort(-findings.evidence)[:3]
        if pvalues[j] <= alpha
    ]
    if (
        not found
        and ALL_MISSING.share * np.exp(-evidence.strongest()[0][0]) > alpha / 4
    ):
        return None
    where = (
        f"{', '.join(found)} {direction(design)}" if found else "their number differs"
    )
    return f"are enough to reject: {where}"
