"""Decoding an episode's video into the frames that a model sees."""
