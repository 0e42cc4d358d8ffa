"""Opens the books: every trial as a file, what another policy would have earned, and one person's events."""
