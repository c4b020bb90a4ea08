"""Which recording is where, which of its labels are current, and the views that show them."""
