"""What the model reads about a query, looked up in the events before its time step."""
