"""The side that holds the model, and keeps it current. It knows neither HTTP nor Ray."""
