"""Taking facts back. Each function writes the files of a store's next version, unpublished.

A correction changes reports, and the facts follow from those. No id ever changes.
"""
