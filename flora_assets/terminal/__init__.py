"""Printing to a terminal: results, progress bars and warnings."""
