"""Files for people and other tools: reports, tables, embeddings and TensorBoard events."""
