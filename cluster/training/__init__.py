"""The DeepSpeed engine, a worker's rank, and the supervision of Ray Train workers."""
