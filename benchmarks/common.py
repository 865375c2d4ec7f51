"""What the benchmarks share: repetition, timing and tables.

Run each script from the repository's root, as in ``python benchmarks/level.py``.
``--scale 0.1`` runs a tenth of the repetitions, and naming parts runs those alone.
"""

import argparse
import math
import sys
import time
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed

SHARED = Path(__file__).resolve().parents[2] / "shared"
options = argparse.Namespace(scale=1.0, jobs=-1)


def main(*parts):
    """Run the functions that the command line names, or all of them."""
    by_name = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(by_name))
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--jobs", type=int, default=-1)
    parser.parse_args(namespace=options)
    for name in options.parts or by_name:
        print(f"\n== {by_name[name].__doc__.splitlines()[0]}", flush=True)
        by_name[name]()


def has_shared():
    """Whether the data that cannot be redistributed are beside the repository."""
    if not SHARED.is_dir():
        print("skipped: needs ../shared, whose data cannot be redistributed")
    return SHARED.is_dir()


def repeat(function, count, *args):
    """``function(rng, *args)`` for the generators of seeds 0, 1, ..., as an array."""

    def run(seeds):
        return [function(np.random.default_rng(int(seed)), *args) for seed in seeds]

    count = max(2, round(count * options.scale))
    pieces = np.array_split(np.arange(count), min(count, 8))
    found = Parallel(options.jobs)(delayed(run)(seeds) for seeds in pieces)
    return np.array([value for piece in found for value in piece])


def rate(pvalues, level=0.05):
    """The share of p-values at or below the level, along the first axis."""
    return np.mean(np.asarray(pvalues) <= level, axis=0)


def margin(level, count):
    """Two standard errors of a rate estimated from `count` repetitions."""
    return 2 * math.sqrt(level * (1 - level) / count)


def seconds(*functions, budget=2.0):
    """The best time of each function, over rounds that take turns."""
    best, start = [math.inf] * len(functions), time.perf_counter()
    for _ in range(50):
        for number, function in enumerate(functions):
            # Let the BLAS threads of the function before stop spinning.
            time.sleep(0.1 * (len(functions) > 1))
            before = time.perf_counter()
            function()
            best[number] = min(best[number], time.perf_counter() - before)
        if time.perf_counter() - start > budget * len(functions):
            break
    return best[0] if len(functions) == 1 else best


def row(label, *cells, width=44):
    """Print one line of a table."""
    text = (f"{c:.3g}" if isinstance(c, float | np.floating) else str(c) for c in cells)
    print(f"{label:<{width}}" + "".join(f" {cell:>10}" for cell in text), flush=True)
