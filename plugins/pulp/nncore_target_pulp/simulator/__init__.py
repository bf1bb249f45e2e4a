"""A cycle model of a cluster of CV32E40P cores."""
