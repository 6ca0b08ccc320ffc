"""Converts model.onnx to model.mnn in each folder named. A fork for each costs far less than a new Python."""

import os
import sys
from pathlib import Path

import _tools

for folder in sys.argv[1:]:
    if (child := os.fork()) == 0:
        os.chdir(folder)
        _tools.mnnconvert(["mnnconvert", "-f", "ONNX", "--modelFile", "model.onnx", "--MNNModel", "model.mnn"])
        os._exit(0)
    if os.waitpid(child, 0)[1] != 0:
        Path(folder, "model.mnn").unlink(missing_ok=True)
