"""Folders on any URL, numbered versions that are published atomically, their upkeep, and leases."""
