"""A batch's quantiles: one pass for a summary, and a second to make them exact."""

from sklearn_normkit._engines.quantiles.passes import exact_quantiles, summarize

__all__ = ["exact_quantiles", "summarize"]
