"""Tries the settings on a sample of events, and says what is amiss."""
