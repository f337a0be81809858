"""From what users pass to arrays by role, and from arrays back to their labels."""
