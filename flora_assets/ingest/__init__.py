"""Ingest: list sources, hash their episodes, and seal the new ones into batches."""
