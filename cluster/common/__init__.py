"""Errors, settings classes, the command shell and memory: what every package uses."""
