"""Asking models: one request type, its back ends, and the answers already paid for."""
