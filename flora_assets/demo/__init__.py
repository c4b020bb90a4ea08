"""A synthetic pick-and-place dataset whose true labels are known."""
