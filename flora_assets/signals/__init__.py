"""What a robot recorded beside its video, and what that shows. These are pure functions."""
