"""Labeling a task's episodes from a few marked ones, with a small image encoder and no server."""
