"""The side that speaks HTTP. It holds no model, and imports neither torch nor Ray."""
