"""Printing each command's result as tables and sentences, or as JSON.

`flora --help` loads most of these modules, so they import Flora's heavier ones only when needed.
"""
