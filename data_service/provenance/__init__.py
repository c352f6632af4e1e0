"""What a store remembers of its sources: which it has taken, and what each has stated."""
