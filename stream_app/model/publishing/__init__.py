"""A pool's records, which docs/reference/snapshots.md describes. Start at `reading`."""
