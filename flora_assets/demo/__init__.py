"""A drawn pick-and-place dataset whose labels are known."""
