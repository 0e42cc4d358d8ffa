"""What users configure, checked once at the start."""
