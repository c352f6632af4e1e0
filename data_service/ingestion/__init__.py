"""From raw files to the next version of a store.

`appending` runs an ingest: `parsing`, and then `committing`. Tables with time go through `events`,
and those without it through `triples`.
"""
