"""The Stein kernel of a target ``exp(−U)·N(0, C)``, on R^d or on a Hilbert space.

With ``s = x + C·DU(x)``, ``k = f(ρ)``, ``ρ = ⟨d, Md⟩`` and ``d = x − y``::

    h(x, y) = f⟨s_x, s_y⟩ + 2f′⟨CMd, s_x − s_y⟩ − 2f′ tr(CMC) − 4f″‖CMd‖²

On R^d, C is the identity and s is minus the gradient of the log density.
"""

from functools import partial
from typing import Protocol

import numpy as np

from .arrays import Array, Index, cast, namespace, spans, take, to_device, to_host
from .gram import Block, Gram
from .points import Points, offset_products
from .tasks import map_threads


class SteinGeometry:
    """All of the Stein kernel that does not depend on f or on the length scale ℓ.

    Parameters
    ----------
    mapped : Points
        Tx, where ``M = T*T / ℓ²``.
    negative_score : array of shape (1, n_rows, d)
        s.
    lift : ndarray of shape (n_outputs, d), or None for the identity
        TC, so that ``CT*Tx = (Tx) @ lift``.
    """

    def __init__(
        self, mapped: Points, negative_score: Array, lift: np.ndarray | None
    ) -> None:
        self.mapped, self.negative_score, self.lift = mapped, negative_score, lift
        self.pulled, trace = mapped, negative_score.shape[-1]
        if lift is not None:
            self.pulled = Points(mapped.centred @ to_device(lift, negative_score))
            trace = float(np.vdot(lift, lift))
        self._alignment = (
            namespace(negative_score).vecdot(self.pulled.centred, negative_score)
            - trace / 2
        )

    def terms(self, block: Block) -> tuple[Array, Array]:
        """``⟨s_x, s_y⟩`` and ``tr(CT*TC) − ⟨CT*Td, s_x − s_y⟩``."""
        xp = namespace(self.negative_score)

        def side(index: Index) -> list[Array]:
            arrays = self.pulled.centred, self.negative_score, self._alignment
            return [take(array, index, axis=1) for array in arrays]

        (v, s, a), (w, t, b) = side(block.rows), side(block.columns)
        left, right = xp.concat([v, s], axis=-1), xp.concat([t, w], axis=-1)
        return s @ t.mT, offset_products(left, right, -a, -b)


class Profile(Protocol):
    """f, as a radial kernel defines it."""

    def profile(self, rho: Array) -> Array: ...

    def derivatives(self, values: Array, rho: Array) -> tuple[Array, Array]: ...


def stein_gram(geometry: SteinGeometry, f: Profile, length_scale: float) -> Gram:
    inverse = length_scale**-2

    def block(block: Block) -> Array:
        scores, cross = block.once(geometry, lambda: geometry.terms(block))
        rho = block.pairs(geometry.mapped).half_squares * (-2 * inverse)
        values = f.profile(rho * 1.0)
        first, second = f.derivatives(values, rho)
        second *= block.pairs(geometry.pulled).half_squares
        second *= -4 * inverse
        first *= cross
        first += second
        first *= -2 * inverse
        values *= scores
        values += first
        return values

    return Gram(geometry.mapped.n_rows, block)


def spectral_stein_gram(
    geometry: SteinGeometry, omega: np.ndarray, sizes: np.ndarray
) -> Gram:
    """The Stein kernel summed over runs of rows, from random frequencies.

    ``h(x, y) = E Re⟨φ(x), φ(y)⟩`` with ``φ(x) = (iCω − s_x)·exp(i⟨ω, x⟩)``. Each φ has
    mean zero under the target, whichever frequencies are drawn.
    """
    mapped, negative_score = (
        geometry.mapped.centred[0, ...],
        geometry.negative_score[0, ...],
    )
    xp = namespace(negative_score)
    n_frequencies = len(omega)
    lifted = omega if geometry.lift is None else omega @ geometry.lift
    starts = np.cumsum(sizes) - sizes

    def add_up(runs: slice, frequencies: Array, lifted: np.ndarray) -> np.ndarray:
        """The sum of φ over each of some runs: (runs, 2, frequencies, d)."""
        total: Array = 0.0
        for places in spans(0, sizes[runs].max(), 2048):
            # Runs are padded to one length with rows that count for nothing.
            place = np.arange(places.start, places.stop)
            real = place < sizes[runs, None]
            rows = (starts[runs, None] + place * real).ravel()
            x, s = (
                xp.reshape(take(a, rows), (*real.shape, -1))
                for a in (mapped, negative_score)
            )
            # Single precision is ample for a phase, and its sine far quicker.
            phase = cast(frequencies @ x.mT, "float32")
            waves = cast(xp.concat([xp.cos(phase), xp.sin(phase)], axis=1), "float64")
            counted = to_device(real[..., None], s, "float64")
            sums = to_host(waves @ xp.concat([counted, s * counted], axis=-1))
            total = total + sums.reshape(len(real), 2, len(lifted), -1)
        return total[:, ::-1, :, :1] * [[[-1]], [[1]]] * lifted - total[..., 1:]

    matrix = np.zeros((len(sizes), len(sizes)))
    groups = spans(0, len(sizes), 1024 // sizes.max())
    for some in spans(
        0, n_frequencies, 2**22 // (len(sizes) * negative_score.shape[1])
    ):
        frequencies = to_device(omega[some], negative_score)
        work = partial(add_up, frequencies=frequencies, lifted=lifted[some])
        flat = np.concatenate(map_threads(work, groups, "features")).reshape(
            len(sizes), -1
        )
        matrix += flat @ flat.T / n_frequencies
    return Gram.from_matrix(matrix)
