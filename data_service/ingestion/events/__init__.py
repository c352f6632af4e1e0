"""Joining events to a store: `next_version` plans `spans`, and runs `revisions` and `merging`."""
