"""`python FOLDER/node COMMAND`: run this folder as the package `node`."""

import importlib
import os
import sys

if __name__ == "__main__":
    folder = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    sys.path[0] = folder
    sys.exit(importlib.import_module("node.main").main(folder, sys.argv[1], sys.argv[2:]))
