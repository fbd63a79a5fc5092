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
import sysconfig
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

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
    arguments = _options(name, library_dirs, include_dirs, libraries, ccflags)
    arguments += [f"--language={language}", "-"]
    if not _can_start_python():
        arguments.append("--no-load-check")
    path = _compile(arguments, src.encode()).path
    try:
        return _load(name, path)
    except ImportError:
        if os.path.exists(path):
            raise
        # `module-cache prune` took it in this very moment.
        return _load(name, _compile(arguments, src.encode()).path)


def triton_build_impl(
    name: str,
    src: str,
    srcdir: str,
    library_dirs: Sequence[str],
    include_dirs: Sequence[str],
    libraries: Sequence[str],
    ccflags: Sequence[str] | None = None,
) -> str:
    """For `triton.knobs.build.impl`: builds the file `src` and returns the library's path."""
    source = Path(src).absolute()
    if not _is_alone(source):
        arguments = _options(name, library_dirs, include_dirs, libraries, ccflags)
        return _compile([*arguments, "--library", str(source)], b"").path
    others = [folder for folder in include_dirs if folder != str(source.parent)]
    arguments = _options(name, library_dirs, others, libraries, ccflags)
    language = "c" if source.suffix == ".c" else "c++"
    arguments += ["--library", f"--language={language}", "-"]
    return _compile(arguments, source.read_bytes()).path


def _is_alone(source: Path) -> bool:
    """As it is in a temporary folder of Triton's, whose name must stay out of the cache's key."""
    return os.listdir(source.parent) == [source.name]


def _can_start_python() -> bool:
    """Under uWSGI, PyInstaller and the like, `sys.executable` is the program that holds Python."""
    name = os.path.basename(sys.executable or "").lower()
    return name.startswith(("python", "pypy")) and not hasattr(sys, "frozen")


def _interpreter() -> str:
    """What building an extension for this process takes, as JSON. The binary runs this too."""
    # Debian's default scheme names /usr/local, where there are no headers.
    scheme = "nt" if os.name == "nt" else "posix_prefix"
    version = sysconfig.get_config_var("py_version_nodot")
    threading = "t" if sysconfig.get_config_var("Py_GIL_DISABLED") else ""
    library = os.path.join(sys.base_prefix, f"python{version}{threading}.dll")
    facts = {
        "executable": sys.executable or "",
        "version": sys.version.split()[0],
        "suffix": sysconfig.get_config_var("EXT_SUFFIX"),
        "include": sysconfig.get_paths(scheme=scheme)["include"],
        "library": library if os.name == "nt" else None,
    }
    return json.dumps(facts)


def _options(
    name: str,
    library_dirs: Sequence[str] | None,
    include_dirs: Sequence[str] | None,
    libraries: Sequence[str] | None,
    ccflags: Sequence[str] | None,
) -> list[str]:
    options = [f"--name={name}", f"--interpreter={_interpreter()}"]
    lists = {"-L": library_dirs, "-I": include_dirs, "-l": libraries, "--cflag": ccflags}
    for flag, values in lists.items():
        options += [f"{flag}={value}" for value in values or [] if value]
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
        raise CompileError("cannot find the xtask binary: put it on PATH, or set XTASK_BIN")
    return binary


class _Built(NamedTuple):
    path: str
    # With --list-files, each with its digest if it was there.
    files: dict[str, str | None]


def _compile(arguments: list[str], stdin: bytes) -> _Built:
    command = [_binary(), "compile-module", "--json", *arguments]
    try:
        done = subprocess.run(command, input=stdin, capture_output=True, check=False)
    except OSError as error:
        raise CompileError(f"cannot run {command[0]}: {error}; check XTASK_BIN") from error
    said = done.stderr.decode(errors="replace")
    try:
        # Where SIGCHLD is ignored, every status reads as 0, and only the report tells.
        module = json.loads(done.stdout)["modules"][0]
    except (ValueError, KeyError):
        raise CompileError(said.strip() or f"xtask ended with status {done.returncode}") from None
    if said:
        print(said, end="", file=sys.stderr)
    return _Built(module["path"], module.get("files", {}))


def _load(name: str, path: str) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise CompileError(f"this Python cannot load {path}")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
