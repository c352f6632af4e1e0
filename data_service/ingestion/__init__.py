"""From raw files to the next version of a store.

`appending` runs an ingest: `parsing`, and then `committing`. Events go through `revisions` and
`merging`, which `events` drives. Tables without time go to `triples` instead.
"""
