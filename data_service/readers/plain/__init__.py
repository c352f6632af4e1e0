"""Tables with a column for each role: a user's own, and feeds that only declare theirs."""
