"""Settings: their schema, the presets, and the files that users write."""
