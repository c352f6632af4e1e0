"""Starting or joining a Ray cluster, fitting work to it, and running tasks on it."""
