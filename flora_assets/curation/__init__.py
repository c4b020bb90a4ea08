"""Turning labels into skills, clips, mixtures and manifests."""
