"""`python -m xtask_triton prebuild DIR`"""

from __future__ import annotations

import argparse
import json
import os
import signal
import sys
from pathlib import Path

from xtask_modules import CompileError

from . import REPLAY, prebuild


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m xtask_triton")
    about = "Record the C that Triton 3.7 or later compiles, with no GPU and no driver"
    task = parser.add_subparsers(required=True, dest="task").add_parser(
        "prebuild", help=about, description=about
    )
    task.add_argument("folder", metavar="DIR", help="the recording to write or add to")
    task.add_argument("--backend", choices=["nvidia", "amd"], default="nvidia")
    task.add_argument(
        "--hip",
        metavar="FILE",
        type=Path,
        help="for amd, where libamdhip64.so will be in production [default: TRITON_LIBHIP_PATH]",
    )
    task.add_argument("--json", action="store_true", help="print the result as JSON")
    given = parser.parse_args()
    if not given.folder:
        task.error("DIR is empty")
    if given.hip and given.backend != "amd":
        task.error("--hip goes with --backend amd")
    folder, hip = Path(given.folder).absolute(), None
    if given.backend == "amd":
        hip = given.hip or Path(os.environ.get("TRITON_LIBHIP_PATH", ""))
    if hip and not (hip.is_absolute() and hip.name.startswith("libamdhip64.so")):
        task.error("--backend amd needs the full path of HIP: --hip /opt/rocm/lib/libamdhip64.so")

    try:
        driver = prebuild.open_driver(given.backend)
        prebuild.check_has_no_launchers(driver)
        module = prebuild.record_driver(folder, driver, hip)
    except (CompileError, OSError) as error:
        problem = str(error).removeprefix("error: ")
        print("error:", "\n  ".join(map(str.strip, problem.splitlines())), file=sys.stderr)
        if given.json:
            print(json.dumps({"error": problem}))
        return 1
    variables = {REPLAY: str(folder)}
    if hip:
        variables["TRITON_LIBHIP_PATH"] = str(hip)
    if given.json:
        print(json.dumps({"module": str(module), "variables": variables}, indent=2))
    else:
        print(f"recorded the {given.backend} driver -> {given.folder}")
        print("in production, set", *(f"{name}={value}" for name, value in variables.items()))
    return 0


if __name__ == "__main__":
    if hasattr(signal, "SIGPIPE"):
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        status = main()
        sys.stdout.flush()
    except OSError as error:
        print(f"error: cannot write the result: {error}", file=sys.stderr)
        os._exit(1)
    sys.exit(status)
