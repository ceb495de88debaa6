"""What the providers share that get their nodes from a scheduler."""
