"""What `--data` can name besides a store: benchmark folders, the catalogue and the demos."""
