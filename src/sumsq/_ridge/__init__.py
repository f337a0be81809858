"""Cross-validated ridge regression, from the cross products of each fold."""
