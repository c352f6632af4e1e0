"""The index that answers what had happened before any time step."""
