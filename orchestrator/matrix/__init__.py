"""The order in which a matrix runs its cells, side by side or in shards."""
