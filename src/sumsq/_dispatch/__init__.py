"""From a call to its results. Every condition that picks the way there is in `routes`."""
