"""What is proved, and the traffic that proofs need. Start at `verdicts`."""
