"""A module for each kind of model server: how to talk to it, and what its errors mean."""
