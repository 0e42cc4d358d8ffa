"""Intake, identity, join, learn and account: pure functions of their input logs."""
