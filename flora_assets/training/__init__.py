"""Fine-tuning the three labelers."""
