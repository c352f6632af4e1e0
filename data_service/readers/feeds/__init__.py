"""From columns of text to events: GDELT, ICEWS and plain tables."""
