"""The native event, and each vendor's mapping to it."""
