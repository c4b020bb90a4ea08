"""The work that assets and commands do on a lake, free of Dagster."""
