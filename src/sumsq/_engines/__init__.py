"""Engines run a `Statistic` over `Samples`. They move data, and hold no statistics."""
