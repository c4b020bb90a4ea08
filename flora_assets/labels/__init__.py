"""The five labels. Each plans its questions, parses answers and assembles rows, with no I/O."""
