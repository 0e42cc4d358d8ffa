"""What carries records between the stages, and keeps their checkpoints."""
