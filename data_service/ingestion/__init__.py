"""From raw files to the next version of a store.

`appending` runs an ingest. Its stages are `parsing`, `revisions` and `merging`, of which `events`
drives the last two. Tables without time go to `triples` instead.
"""
