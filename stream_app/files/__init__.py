"""Reads files as people and vendors save them, a piece at a time."""
