"""Where a text holds what must not be shared: `credentials`, `literals`, `addresses` and `names`, over `text`."""
