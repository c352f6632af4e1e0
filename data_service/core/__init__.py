"""Facts in memory: events with their time steps, and snapshots of a growing graph."""
