"""From a file's bytes to columns of text: archives, CSV, JSON Lines and Parquet."""
