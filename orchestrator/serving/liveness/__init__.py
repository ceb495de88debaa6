"""Decide whether a silent server is working or has hung, while it starts and while it is under load."""
