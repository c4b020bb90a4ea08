"""Scoring labels against references, and probing models without any."""
