"""A module for each command, but that those which change the settings share one."""
