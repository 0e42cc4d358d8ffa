"""From sums to beliefs about the lines, by pure functions. Start at `estimate`, and for early signs at `scores`."""
