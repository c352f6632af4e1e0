"""From raw files to the next version of a store."""
