"""Upgrading what earlier releases wrote."""
