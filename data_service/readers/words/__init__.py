"""The ordinary words by which people ask for a name. `vocabulary.py` matches with them."""
