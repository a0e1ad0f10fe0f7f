import os

# Tests also import ONNX Runtime themselves, and its telemetry is on by default.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
