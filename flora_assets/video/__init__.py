"""From an episode's files to the frames a model sees."""
