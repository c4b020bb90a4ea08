"""Running the quality checks, comparing batches with a baseline, and releasing held data."""
