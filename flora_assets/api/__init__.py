"""The Python API: the class `Flora`, and the work behind its methods."""
