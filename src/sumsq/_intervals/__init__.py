"""Confidence intervals by the jackknife."""
