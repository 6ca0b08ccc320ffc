"""Settings for every test."""

import os

# Before any test imports the oracle.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
