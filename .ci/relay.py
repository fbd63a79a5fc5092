"""Runs a command, and meanwhile serves the git.exe and gcc.exe stand-ins of the tests under Wine.

Usage: relay.py COMMAND...    See xtask/tests/fake/relay.rs for the other end.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PROGRAMS = {"git": "git", "gcc": "x86_64-w64-mingw32-gcc", "g++": "x86_64-w64-mingw32-g++"}
FORWARDED = ("GIT_", "LC_ALL", "CPATH", "SOURCE_DATE_EPOCH")
DRIVE_C = os.path.join(os.environ["WINEPREFIX"], "drive_c")


def to_linux(text: str) -> str:
    assert "\\\\?\\" not in text, f"a verbatim path reached a child process: {text}"
    text = re.sub(r"Z:(?=[\\/])", "", text)
    text = re.sub(r"C:(?=[\\/])", DRIVE_C, text).replace("\\", "/")
    return re.sub(r"/Include$", "/include", text)  # Python's name for it, on a case-blind disk.


def to_windows(text: str) -> str:
    """Gives each absolute path a drive, as a compiler for Windows would print it."""
    text = re.sub(r"(?<=/):(?=/)", ";", text)
    return re.sub(r"(?<![^\s=;\"(])/(?=\w)", "Z:/", text.replace(DRIVE_C, "C:"))


def serve(call: Path) -> None:
    request = json.loads(call.read_text())
    call.unlink()
    try:
        arguments = [to_linux(argument) for argument in request["arguments"]]
        variables = request["variables"].items()
        done = subprocess.run(
            [PROGRAMS[request["program"]], *arguments],
            cwd=to_linux(request["folder"]),
            env=os.environ | {k: to_linux(v) for k, v in variables if k.startswith(FORWARDED)},
            input=bytes(request["input"]),
            capture_output=True,
            check=False,
        )
        stdout, stderr = done.stdout, done.stderr.decode(errors="replace")
        if request["program"] != "git":
            stdout = to_windows(stdout.decode(errors="replace")).encode()
            stderr = to_windows(stderr)
        if "-MF" in arguments and done.returncode == 0:
            depfile = Path(arguments[arguments.index("-MF") + 1])
            depfile.write_text(to_windows(depfile.read_text()))
        reply = {"status": done.returncode, "stdout": list(stdout), "stderr": stderr}
    except (AssertionError, OSError) as error:
        reply = {"status": 127, "stdout": [], "stderr": f"relay: {error}\n"}
    call.with_suffix(".answer").write_text(json.dumps(reply))
    call.with_suffix(".answer").rename(call.with_suffix(".reply"))


def main() -> int:
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(16) as pool:
        child = subprocess.Popen(sys.argv[1:], env=os.environ | {"XTASK_TEST_RELAY": f"Z:{folder}"})
        while child.poll() is None:
            for request in Path(folder).glob("*.request"):
                pool.submit(serve, request.rename(request.with_suffix(".taken")))
            time.sleep(0.005)
        return child.returncode


if __name__ == "__main__":
    sys.exit(main())
