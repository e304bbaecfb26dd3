"""How far results are from those that they are checked against."""

from collections.abc import Mapping

import numpy as np

from niello.ir.dtypes import Array, is_float


def worst_difference(actual: Mapping[str, Array], expected: Mapping[str, Array]) -> float:
    """The largest error in any output, as a share of that output's largest value. Integers must be equal."""
    worst = 0.0
    for name, wanted in expected.items():
        found = actual[name]
        if found.shape != wanted.shape:
            return np.inf
        finite = np.isfinite(wanted) & (is_float(wanted.dtype))
        if not np.array_equal(found[~finite], wanted[~finite], equal_nan=True) or not np.isfinite(found[finite]).all():
            return np.inf
        error = np.abs(found[finite].astype(np.float64) - wanted[finite]).max(initial=0)
        worst = max(worst, float(error / (np.abs(wanted[finite]).max(initial=0) or 1)))
    return worst
