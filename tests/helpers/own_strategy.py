"""Strategies as a user writes them: outside the package, with public names alone."""

from sklearn_normkit import Strategy


class MidRange(Strategy):
    summary = "extrema"

    def center_and_divisor(self, stats):
        return stats.min / 2 + stats.max / 2, stats.max / 2 - stats.min / 2


class Pareto(Strategy):
    summary = "moments"

    def center_and_divisor(self, stats):
        return stats.mean, stats.std**0.5
