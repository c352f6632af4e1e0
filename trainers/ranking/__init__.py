"""From scores to filtered ranks, and from ranks to metrics."""
