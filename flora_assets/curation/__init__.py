"""From labels to skills, clips, mixtures and manifests."""
