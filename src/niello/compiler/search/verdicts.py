"""When a challenger counts as faster, on a machine whose times are noisy."""

import math
import statistics
from collections.abc import Sequence

CLEARLY_FASTER = 0.98  # As a ratio of times.


def may_still_win(gains: Sequence[float], rounds: int) -> bool:
    """By chance it would lose half the rounds, give or take half of their root."""
    return sum(gain <= 0 for gain in gains) < rounds / 2 - math.sqrt(rounds)


def has_won(gains: Sequence[float], seconds: float) -> bool:
    """`gains` are what it saved in each round, of the incumbent's `seconds`."""
    return may_still_win(gains, len(gains)) and statistics.median(gains) > seconds * (1 - CLEARLY_FASTER)
