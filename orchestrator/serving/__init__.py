"""A running server: its start, its load, its logs, its hangs and its evidence."""
