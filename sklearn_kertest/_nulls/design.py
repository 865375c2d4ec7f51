"""The units of a test with their null model: all about the rows but X."""

from dataclasses import dataclass, replace

import numpy as np

from .._engine.caching import cached_property
from .embedded import EmbeddedResponse
from .patterns import VariantModel
from .responses import NoResidualError, Response, Scheme
from .schemes import Null
from .units import Units, deal


@dataclass(frozen=True)
class Note:
    """What was decided, and why."""

    text: str
    #: Whether a user who never reads the summary must be told.
    warns: bool = False


@dataclass(frozen=True)
class Design:
    """Units, their response, and the schemes of which the largest p-value is taken."""

    units: Units
    response: Response
    schemes: tuple[Scheme, ...]
    seed: int
    notes: tuple[Note, ...] = ()
    #: Why these rows can be scored but not tested, if that is so.
    refusal: str | None = None
    #: What it means if the weights are all zero.
    why_constant: str = "y is constant"
    #: Whether the p-value is from resampling, which alone can see a kernel's diagonal.
    is_resampled: bool = True
    #: Whether all kernels are of variants, and resampling reads their carriers alone.
    by_carriers: bool = False

    @cached_property
    def nulls(self) -> tuple[Null, ...]:
        return tuple(self.response.null(scheme, self.seed) for scheme in self.schemes)

    @cached_property
    def part_nulls(self) -> dict[Null, list[Null]]:
        """For each of `nulls`, one for each kernel on y; or itself."""
        response = self.response
        if not isinstance(response, EmbeddedResponse):
            return {null: [null] for null in self.nulls}
        return {
            null: [
                response.part_null(k, null, scheme) for k in range(len(response.parts))
            ]
            for null, scheme in zip(self.nulls, self.schemes, strict=True)
        }

    @cached_property
    def variant_models(self) -> dict[Null, VariantModel]:
        return {null: VariantModel(null, self.seed) for null in self.nulls}

    @property
    def permutes_y(self) -> bool:
        """Whether a draw is y itself in another order, unit by unit."""
        return (
            self.schemes == (Scheme.PERMUTATION,)
            and self.response.covariates is None
            and self.response.kinship is None
            and (self.units.sizes is None or self.response.classes is not None)
        )

    def take(self, units: np.ndarray) -> "Design":
        """A fold or a half: some units, given in increasing order."""
        part = replace(
            self,
            units=self.units.take(units),
            response=self.response.take(units),
            why_constant="y has no variation left in the testing half",
        )
        try:
            _ = part.nulls
        except NoResidualError:
            # A part can be explained fully by chance; then it shows nothing.
            return replace(part, schemes=(Scheme.NONE,))
        return part

    def deal(self, n_parts: int, rng: np.random.Generator, blind: bool) -> np.ndarray:
        """A random part for each unit; `blind` forbids a look at the response."""
        count, response = self.units.count, self.response
        if response.blocks is not None:
            return deal(response.blocks.max() + 1, n_parts, rng)[response.blocks]
        keys = [rng.random(count)]
        if response.strata is not None:
            sizes = np.bincount(response.strata)
            if np.median(sizes) < 4 * n_parts <= len(sizes):
                # Split up, small strata would leave nothing to permute.
                return deal(len(sizes), n_parts, rng)[response.strata]
            keys.append(response.strata)
        if response.classes is not None and not blind:
            keys.append(response.classes)
        return np.argsort(np.lexsort(keys)) % n_parts
