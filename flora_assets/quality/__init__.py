"""Checks of a batch's labels, with no I/O."""
