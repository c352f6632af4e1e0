"""The first stage of an ingest: files become blocks of rows, each of which is accounted for."""
