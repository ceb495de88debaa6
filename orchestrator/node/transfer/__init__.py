"""The two ends of a transfer between hosts. They are sent on standard input, and import only each other."""
