"""Writing a manifest as LeRobot datasets that a trainer can start on."""
