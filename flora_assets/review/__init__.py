"""The review page: looking at labels, and correcting them."""
