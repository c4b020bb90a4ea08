"""The work behind each method of `Flora`, and the results that it returns. Nothing prints."""
