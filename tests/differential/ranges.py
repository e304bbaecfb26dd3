"""What a writer knows of a tensor's values, and how it gives up on a step."""

from dataclasses import dataclass, replace

EPSILON = 2e-6  # Of one float32 function, relative to the bound on its result.


@dataclass(frozen=True)
class Range:
    """Values are at most `bound` in size. Without `error`, they are multiples of `grain`."""

    bound: float
    grain: float = 1
    error: float = 0

    def __or__(self, other):
        return Range(max(self.bound, other.bound), min(self.grain, other.grain), max(self.error, other.error))

    def __add__(self, other):
        return Range(self.bound + other.bound, min(self.grain, other.grain), self.error + other.error)._rounded()

    def __mul__(self, other):
        error = self.error * other.bound + other.error * self.bound
        return Range(self.bound * other.bound, self.grain * other.grain, error)._rounded()

    def summed(self, count):
        return Range(self.bound * count, self.grain, self.error * count)._rounded()

    def smooth(self, bound, slope=1):
        return Range(bound, 1, self.error * slope + EPSILON * bound)

    def _rounded(self):
        is_exact = not self.error and self.bound / self.grain < 2**24
        return self if is_exact else replace(self, error=self.error + EPSILON * self.bound)


class UnfitError(Exception):
    """The step does not suit its operand."""


def need(condition):
    if not condition:
        raise UnfitError
