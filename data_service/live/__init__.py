"""Taking a feed's files into a store as they appear."""
