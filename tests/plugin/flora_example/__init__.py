"""An example of extending Flora. docs/extending.md shows these files."""
