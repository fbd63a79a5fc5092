"""Our versions of the functions in Triton's builder.

They replace Triton's cache lookup as well as its compile step, since that cache does not see
an edited header. The interpreter's facts come from the running process, so no other Python starts.
A driver module is also put into Triton's cache, from which PyTorch's precompile exports it.
"""

from __future__ import annotations

import functools
import importlib
import os
import shutil
import subprocess
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from xtask_modules import CompileError, _load

from . import BUILDER, RECORD, REPLAY, command, recording, triton_cache
from .request import READERS, Request

_UNKNOWN = "use Triton 3.4 or later, and the newest xtask"
# What to do about it, for as long as the builder is not ours.
_obstacle: str | None = _UNKNOWN


def take_over(builder: ModuleType) -> None:
    """Replaces all of the builder's functions or, if one is unknown to us, none."""
    global _obstacle
    names = [name for name in vars(builder) if name.startswith("compile_") or name == "_build"]
    theirs = {name: vars(builder)[name] for name in names}

    def is_known(name: str) -> bool:
        given = _parameters(theirs[name])
        ours = _parameters(READERS[name]) if name in READERS else ()
        return len(given) >= 2 and given == ours[: len(given)]

    if names in ([], ["_build"]) or not all(map(is_known, names)):
        _obstacle = _UNKNOWN
    elif REPLAY not in os.environ and (compiler := _foreign_compiler(builder)):
        _obstacle = f"it builds with `{compiler}`; set CC to a gcc, or on Windows to mingw's"
    else:
        _obstacle = None
        vars(builder).update({name: _replacement(name, theirs[name]) for name in names})
        triton_cache.take_over(builder)


def check_taken_over() -> None:
    """For when `import triton` has ended."""
    try:
        importlib.import_module(BUILDER)
    except ImportError:
        pass
    if _obstacle is None:
        if REPLAY in os.environ:
            _do_without_ldconfig()
        return
    problem = f"xtask cannot hook the module builder of Triton {triton_version()}"
    for variable, verb in [(REPLAY, "replay"), (RECORD, "record")]:
        if variable in os.environ:
            raise CompileError(f"{problem}, so it cannot {verb}\n{_obstacle}, or unset {variable}")
    warnings.warn(f"{problem}, so Triton builds its own modules; {_obstacle}", stacklevel=1)


def _do_without_ldconfig() -> None:
    """Triton runs it to learn where to link libcuda. Replay links nothing, and it may be absent."""
    driver = sys.modules.get("triton.backends.nvidia.driver")
    if driver is None or not hasattr(driver, "libcuda_dirs"):
        return
    theirs = driver.libcuda_dirs

    @functools.wraps(theirs)
    def libcuda_dirs() -> object:
        try:
            return theirs()
        except FileNotFoundError:
            return []

    vars(driver)["libcuda_dirs"] = libcuda_dirs


def triton_version() -> str:
    return str(getattr(sys.modules.get("triton"), "__version__", "(unknown)"))


def _foreign_compiler(builder: ModuleType) -> str | None:
    """The one that Triton chooses, if it cannot list what it reads as gcc does."""
    # What Triton remembers of its choice would outlast a later change of CC.
    finders = {"_find_compiler": ["c"], "get_cc": []}
    compiler = os.environ.get("CC", "")
    for name, arguments in finders.items():
        if find := vars(builder).get(name):
            try:
                compiler = getattr(find, "__wrapped__", find)(*arguments)
            except RuntimeError:
                return None
    stem = Path(compiler).stem.lower()
    if stem == "clang" and os.name == "nt" and shutil.which(compiler):
        target = subprocess.run([compiler, "-dumpmachine"], capture_output=True, check=False)
        return compiler if b"msvc" in target.stdout else None
    return compiler if stem in ("cl", "clang-cl", "tcc") else None


def _replacement(function: str, theirs: Callable[..., Any]) -> Callable[..., object]:
    # A caller may inspect the signature to learn whether their Triton takes `ccflags`.
    @functools.wraps(theirs)
    def ours(*arguments: object, **named: object) -> object:
        request = READERS[function](*arguments, **named)
        call_theirs = functools.partial(theirs, *arguments, **named)
        if function.startswith("compile_module_"):
            # This process is about to import it, and may have libraries that a child would lack.
            path = _provide(request, "--no-load-check", call_theirs)
            module = _load(request.name, path)
            triton_cache.file_driver(request.name, module, call_theirs)
            return module
        path = _provide(request, "--library", call_theirs)
        if function != "_build":
            return path
        # Its caller owns the result, and may move it.
        folder = named["srcdir"] if "srcdir" in named else arguments[2]
        built = os.path.join(str(folder), request.name + recording.SUFFIX)
        return built if path == built else shutil.copy(path, built)

    return ours


def _provide(request: Request, flag: str, call_theirs: Callable[[], Any]) -> str:
    record, replay = os.environ.get(RECORD), os.environ.get(REPLAY)
    if record and replay:
        raise CompileError(f"both {RECORD} and {REPLAY} are set\nunset one of them")
    if replay:
        return str(recording.find(Path(replay), request, triton_version()))
    if request.language in ("c", "c++"):
        flags = [flag, "--list-files"] if record else [flag]
        path, files = command.completed(request).build(*flags)
    else:
        # Such as the assembly of a kernel for the CPU.
        path, files = call_theirs(), {}
    if record:
        recording.add(Path(record), request, triton_version(), Path(path).read_bytes(), files)
        if "launcher" in request.name:
            _tell_of_launchers(record)
    return path


@functools.cache
def _tell_of_launchers(record: str) -> None:
    print(
        f"note: `{record}` holds launchers, each for one kernel signature. Other shapes or values "
        "may need others,\n  so record all that production runs. From 3.7 on, Triton has none.",
        file=sys.stderr,
    )


def _parameters(function: object) -> tuple[str, ...]:
    code = getattr(function, "__code__", None)
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount] if code else ()
