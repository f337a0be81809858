"""Engines add up `Terms` over the sample axes. They move data, and hold no statistics."""
