"""Asking models: one request type, its backends, and the answers already paid for."""
