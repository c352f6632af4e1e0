"""The learners, and the loop, ranking and run folder that they share."""
