"""The built-in load generator. Its entry point is `run.main`.

It runs inside the engine's image, so it uses only the standard library of Python 3.9.
"""
