"""Runs the folder as a package, wherever it is mounted and whatever it is called."""

import importlib
import importlib.util
import os
import sys

folder = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != folder]
spec = importlib.util.spec_from_file_location("fake_engine", os.path.join(folder, "__init__.py"))
assert spec is not None
sys.modules["fake_engine"] = importlib.util.module_from_spec(spec)
importlib.import_module("fake_engine.launch").main(sys.argv[1:])
