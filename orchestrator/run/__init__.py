"""Run cells and keep their results. The matrix and the searches are both built on this package."""
