"""Compile and load Python extensions through `xtask compile-module`.

Install it with pip, or copy this file into a project; it needs only the standard
library. It runs the binary that XTASK_BIN names, else the one installed with it or
built in its checkout, else `xtask` on PATH. XTASK_MODULE_CACHE, if set, is the
cache folder.
"""

from __future__ import annotations

import importlib.util
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

__all__ = ["CompileError", "compile_module_from_src", "triton_build_impl"]


class CompileError(RuntimeError):
    """The module could not be built. The message says why, and what to do."""


def compile_module_from_src(
    src: str,
    name: str,
    library_dirs: Sequence[str] | None = None,
    include_dirs: Sequence[str] | None = None,
    libraries: Sequence[str] | None = None,
    ccflags: Sequence[str] | None = None,
    language: str = "c",
) -> ModuleType:
    """Returns the loaded module, like Triton's function of this name."""
    arguments = [f"--language={language}", *_options(name, library_dirs, include_dirs, libraries)]
    arguments += [f"--cflag={flag}" for flag in ccflags or []]
    path = _compile([*arguments, "-"], src.encode())
    try:
        return _load(name, path)
    except ImportError:
        if os.path.exists(path):
            raise
        # `module-cache prune` took it in this very moment.
        return _load(name, _compile([*arguments, "-"], src.encode()))


def triton_build_impl(
    name: str,
    src: str,
    srcdir: str,
    library_dirs: Sequence[str],
    include_dirs: Sequence[str],
    libraries: Sequence[str],
) -> str:
    """For `triton.knobs.build.impl`: builds the file `src` and returns the module's path."""
    arguments = _options(name, library_dirs, include_dirs, libraries)
    source = Path(src).absolute()
    if os.listdir(source.parent) != [source.name]:
        return _compile([*arguments, str(source)], b"")
    # Triton wrote it into a temporary folder, whose name must stay out of the cache's key.
    language = "c" if source.suffix == ".c" else "c++"
    return _compile([*arguments, f"--language={language}", "-"], source.read_bytes())


def _options(
    name: str,
    library_dirs: Sequence[str] | None,
    include_dirs: Sequence[str] | None,
    libraries: Sequence[str] | None,
) -> list[str]:
    options = [f"--name={name}", f"--python={sys.executable}"]
    for flag, values in [("-L", library_dirs), ("-I", include_dirs), ("-l", libraries)]:
        options += [f"{flag}={value}" for value in values or [] if value]
    if cache := os.environ.get("XTASK_MODULE_CACHE"):
        options.append(f"--cache-dir={cache}")
    return options


def _binary() -> str:
    here = Path(__file__).resolve()
    if here.name == "__init__.py":
        # pip puts it into a folder near site-packages, which need not be on PATH.
        nearby = list(here.parents)[1:5]
        folders = [above / name for above in nearby for name in ["bin", "Scripts"]]
    else:
        crate = here.parent.parent
        in_checkout = crate.name == "xtask" and (crate / "Cargo.toml").is_file()
        folders = [crate.parent / "target" / "debug"] if in_checkout else []
    own = next(filter(None, (shutil.which("xtask", path=str(folder)) for folder in folders)), None)
    binary = os.environ.get("XTASK_BIN") or own or shutil.which("xtask")
    if binary is None:
        raise CompileError("cannot find xtask: build it with `cargo build`, or set XTASK_BIN")
    return binary


def _compile(arguments: list[str], stdin: bytes) -> str:
    command = [_binary(), "compile-module", "--json", *arguments]
    try:
        done = subprocess.run(command, input=stdin, capture_output=True, check=False)
    except OSError as error:
        raise CompileError(f"cannot run {command[0]}: {error}; check XTASK_BIN") from error
    said = done.stderr.decode(errors="replace")
    if done.returncode != 0:
        raise CompileError(said.strip() or f"xtask ended with status {done.returncode}")
    if said:
        print(said, end="", file=sys.stderr)
    return str(json.loads(done.stdout)["modules"][0]["path"])


def _load(name: str, path: str) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise CompileError(f"this Python cannot load {path}")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
