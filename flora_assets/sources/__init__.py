"""Dataset formats. Each is a `SourceFormat`, listed in `flora_assets.core.registry`."""
