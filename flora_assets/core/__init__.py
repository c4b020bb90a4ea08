"""What every layer uses: hashes, files, text, progress and the event loop."""
