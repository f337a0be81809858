"""The statistics, written once for every library and engine."""
