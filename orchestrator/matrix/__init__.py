"""A cell's life (serve, bench, watch, collect) and the run of a whole matrix."""
