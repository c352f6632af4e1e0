"""Named YAML recipes, one folder for each learner."""
