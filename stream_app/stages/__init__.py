"""Intake, identity, join, learn and the bookkeeper: pure functions of their input logs."""
