"""What the assets are given, and the Dagster instance that they run on."""
