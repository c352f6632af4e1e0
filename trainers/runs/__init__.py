"""The run folder, and the models and checkpoints in it."""
