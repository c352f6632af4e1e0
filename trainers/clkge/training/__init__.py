"""CLKGE on the shared training loop, and its evaluation."""
