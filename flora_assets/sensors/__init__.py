"""What the Dagster daemon starts by itself."""
