"""Our versions of the `compile_*` functions in Triton's builder.

They replace Triton's cache lookup as well as its compile step, since that cache does not see
an edited header.
"""

from __future__ import annotations

import functools
import importlib
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType

from xtask_modules import CompileError, _compile, _load, _options

from . import BUILDER, RECORD, REPLAY, recording
from .recording import Request

Strings = Sequence[str]


def compile_so_from_src(
    src: str,
    name: str,
    library_dirs: Strings | None = None,
    include_dirs: Strings | None = None,
    libraries: Strings | None = None,
    ccflags: Strings | None = None,
    language: str = "c",
) -> str:
    lists = map(_plain, [library_dirs, include_dirs, libraries, ccflags])
    return _provide(Request(name, src.encode(), language, *lists), "-")


def compile_so_from_file(
    src_path: str,
    name: str,
    library_dirs: Strings | None = None,
    include_dirs: Strings | None = None,
    libraries: Strings | None = None,
    ccflags: Strings | None = None,
) -> str:
    file = Path(src_path).absolute()
    language = "c" if file.suffix == ".c" else "c++"
    lists = map(_plain, [library_dirs, include_dirs, libraries, ccflags])
    return _provide(Request(name, file.read_bytes(), language, *lists), str(file))


# Each of Triton's functions, with ours that has its parameters.
_REPLACEMENTS: dict[str, Callable[..., str]] = {
    "compile_so_from_src": compile_so_from_src,
    "compile_so_from_file": compile_so_from_file,
    "compile_module_from_src": compile_so_from_src,
    "compile_module_from_file": compile_so_from_file,
}
_is_taken_over = False


def take_over(builder: ModuleType) -> None:
    """Replaces all of the builder's functions or, if one is unknown to us, none."""
    global _is_taken_over
    theirs = {name: value for name, value in vars(builder).items() if name.startswith("compile_")}

    def is_known(name: str) -> bool:
        given = _parameters(theirs[name])
        ours = _parameters(_REPLACEMENTS[name]) if name in _REPLACEMENTS else ()
        return len(given) >= 2 and given == ours[: len(given)]

    _is_taken_over = bool(theirs) and all(map(is_known, theirs))
    if _is_taken_over:
        vars(builder).update({name: _replacement(name, theirs[name]) for name in theirs})


def _replacement(function: str, theirs: Callable[..., object]) -> Callable[..., object]:
    # A caller may inspect the signature to learn whether their Triton takes `ccflags`.
    @functools.wraps(theirs)
    def ours(*arguments: object, **named: object) -> object:
        path = _REPLACEMENTS[function](*arguments, **named)
        if function.startswith("compile_so_"):
            return path
        return _load(str(named["name"] if "name" in named else arguments[1]), path)

    return ours


def check_taken_over() -> None:
    """For when `import triton` has ended."""
    try:
        importlib.import_module(BUILDER)
    except ImportError:
        pass
    if _is_taken_over:
        return
    problem = f"xtask cannot hook the module builder of Triton {_triton_version()}"
    remedy = "use Triton 3.4 or later, and the newest xtask"
    if REPLAY in os.environ:
        raise CompileError(f"{problem}, so it cannot replay\n{remedy}, or unset {REPLAY}")
    warnings.warn(f"{problem}, so nothing is cached or recorded; {remedy}", stacklevel=1)


def _provide(request: Request, source_argument: str) -> str:
    record, replay = os.environ.get(RECORD), os.environ.get(REPLAY)
    if record and replay:
        raise CompileError(f"both {RECORD} and {REPLAY} are set\nunset one of them")
    if replay:
        return str(recording.find(Path(replay), request, _triton_version()))
    arguments = _options(
        request.name, request.library_dirs, request.include_dirs, request.libraries
    )
    arguments += [f"--cflag={flag}" for flag in request.ccflags]
    # This process is about to import it, and may have libraries loaded that a child would lack.
    arguments += [f"--language={request.language}", "--no-load-check", source_argument]
    path = _compile(arguments, request.source if source_argument == "-" else b"")
    if record:
        recording.add(Path(record), request, _triton_version(), Path(path).read_bytes())
    return path


def _plain(values: Strings | None) -> list[str]:
    return [str(value) for value in values or [] if value]


def _parameters(function: object) -> tuple[str, ...]:
    code = getattr(function, "__code__", None)
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount] if code else ()


def _triton_version() -> str:
    return str(getattr(sys.modules.get("triton"), "__version__", "(unknown)"))
