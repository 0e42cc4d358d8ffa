"""The bookkeeper counts what became of every record, and conducts the rounds. Start at `stage.py`."""
