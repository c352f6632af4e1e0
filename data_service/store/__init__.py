"""Where facts are stored: Parquet under numbered manifests, and a run's view of them."""
