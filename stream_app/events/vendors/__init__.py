"""One module per vendor. Each has a `FORMAT`, whose reader maps one record to the native event."""
