"""Questions about the data itself: which names it has, and how often something happened."""
