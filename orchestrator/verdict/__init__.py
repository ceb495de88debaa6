"""From evidence on disk to an outcome and its first cause. Reads files, and touches no host."""
