"""The ways from operands to results, which pick the engines."""
