"""For hatchling: builds the binary with cargo, and puts it among the wheel's scripts."""

import json
import re
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CargoHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        command = ["cargo", "build", "--release", "--message-format=json-render-diagnostics"]
        # A source distribution has the crate without its workspace.
        if (Path(self.root).parent / "Cargo.lock").is_file():
            command.append("--locked")
        messages = subprocess.check_output(command, cwd=self.root).splitlines()
        binary = next(filter(None, (json.loads(line).get("executable") for line in messages)))
        build_data["shared_scripts"][binary] = Path(binary).name
        # The binary is for this system, and for any Python.
        build_data.update(pure_python=False, tag=f"py3-none-{platform_of(Path(binary))}")


def platform_of(binary: Path) -> str:
    """On Linux it names the newest glibc that the binary needs, so that pip refuses an older."""
    platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
    needs = re.findall(rb"\0GLIBC_2\.(\d+)", binary.read_bytes())
    if not needs:
        return platform
    return platform.replace("linux", f"manylinux_2_{max(map(int, needs))}", 1)
