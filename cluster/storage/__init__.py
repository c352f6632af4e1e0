"""Folders on any URL, numbered versions that are published atomically, and writers' leases."""
