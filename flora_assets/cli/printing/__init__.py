"""Printing each command's result as tables and sentences, or as JSON."""
