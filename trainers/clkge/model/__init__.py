"""The embedding tables, their scoring functions and the examples that they train on."""
