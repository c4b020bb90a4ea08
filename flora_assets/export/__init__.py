"""Exporting labels and manifests in formats that trainers load. Sources are never modified."""
