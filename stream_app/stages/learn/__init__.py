"""Learn keeps each pool's model, and makes its snapshots. Start at `stage.py`."""
