"""Least squares: the data is reduced to a small triangular factor, and all else comes from that."""
