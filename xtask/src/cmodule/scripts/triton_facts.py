"""Prints the installed Triton's version and the platform, without importing Triton."""

import importlib.util
import platform
import re
import struct
import sys


def triton_version() -> str:
    spec = importlib.util.find_spec("triton")
    if spec is None or spec.origin is None:
        return "none"
    with open(spec.origin, encoding="utf-8") as package:
        found = re.search(r"""^__version__\s*=\s*['"]([^'"]+)""", package.read(), re.MULTILINE)
    return found.group(1) if found else "unknown"


bits = struct.calcsize("P") * 8
sys.stdout.write(f"\n{triton_version()} {platform.machine()},{platform.system()},{bits}bit,\n")
