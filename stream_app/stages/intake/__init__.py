"""Intake turns records into checked columns, and sends them to their shards. Start at `stage.py`."""
