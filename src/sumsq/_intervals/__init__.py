"""Confidence intervals by the delta method."""
