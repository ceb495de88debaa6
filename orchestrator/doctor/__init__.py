"""Find set-up mistakes before a model loads."""
