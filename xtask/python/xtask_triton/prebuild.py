"""Recording a back end's driver module, with no GPU and no driver.

The installed Triton says what to build. It looks for the GPU's library first, so it is shown a
*stub*: an empty file until it has answered, and for NVIDIA then a library that can be linked.
"""

from __future__ import annotations

import ctypes
import importlib
import os
import re
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn
from unittest import mock

from xtask_modules import CompileError

from . import command, recording
from .hook import triton_version
from .request import READERS, Request, of_text

LIBCUDA = "libcuda.so.1"


class _Asked(BaseException):
    """Carries Triton's request out of its driver."""


def open_driver(backend: str) -> ModuleType:
    if os.name == "nt":
        raise CompileError("prebuild is for Linux\nrecord a run with XTASK_TRITON_RECORD=DIR")
    try:
        return importlib.import_module(f"triton.backends.{backend}.driver")
    except ImportError as error:
        raise CompileError(
            f"cannot import Triton's {backend} back end: {error}\n"
            "run this with the Python and the Triton that production has"
        ) from error


def check_has_no_launchers(driver: ModuleType) -> None:
    if hasattr(driver, "make_launcher"):
        raise CompileError(
            f"Triton {triton_version()} compiles a launcher for each kernel signature, and those "
            "cannot be built ahead\nuse Triton 3.7 or later, or record the launchers: run all of "
            "your work once on a GPU, with XTASK_TRITON_RECORD=DIR"
        )


def record_driver(folder: Path, driver: ModuleType, hip: Path | None) -> Path:
    """`hip` is where AMD's library will be, and `None` for NVIDIA. Returns the recorded module."""
    with tempfile.TemporaryDirectory() as scratch:
        stubs = Path(scratch, "stubs")
        stub = stubs / (hip.name if hip else LIBCUDA)
        stubs.mkdir()
        stub.touch()
        variables = {
            "TRITON_LIBCUDA_PATH": str(stubs),
            "TRITON_LIBHIP_PATH": str(stub),
            "XTASK_MODULE_CACHE": str(Path(scratch, "cache")),
        }
        with mock.patch.dict(os.environ, variables):
            request = _ask(driver, "HIPUtils" if hip else "CudaUtils")
            if hip:
                request = request._replace(source=request.source.replace(bytes(stub), bytes(hip)))
            whole = command.completed(request)
            if not hip:
                _build_stub(whole, stub)
            path, files = whole.build("--no-load-check", "--list-files")
        _check_loads(path, None if hip else stub)
        module = Path(path).read_bytes()
        if os.fsencode(stubs) in module:
            raise CompileError(
                f"the compiler wrote the stub's folder into `{request.name}`\n"
                "set CC to one that adds no rpath"
            )
    real = [each for each in request.library_dirs if each != str(stubs)]
    request = request._replace(library_dirs=real)
    return recording.add(folder, request, triton_version(), module, files)


def _ask(driver: ModuleType, utilities: str) -> Request:
    def answering(function: str) -> Callable[..., NoReturn]:
        def answer(*arguments: object, **named: object) -> NoReturn:
            raise _Asked(READERS[function](*arguments, **named))

        return answer

    ours: dict[str, Any] = {
        function: answering(function) for function in READERS if hasattr(driver, function)
    }
    try:
        with mock.patch.multiple(driver, **ours):
            getattr(driver, utilities)()
    except _Asked as asked:
        request: Request = asked.args[0]
        return request
    except (AttributeError, RuntimeError, TypeError, ValueError) as error:
        problem = str(error)
    else:
        problem = "it asked for none"
    raise CompileError(
        f"cannot learn which module Triton {triton_version()} builds: {problem}\n"
        "update xtask, or record a run with XTASK_TRITON_RECORD=DIR"
    )


def _build_stub(request: Request, stub: Path) -> None:
    """A linker drops a library of which nothing is used, so it defines all that may be."""
    headers = [Path(folder, "cuda.h") for folder in request.include_dirs]
    texts = [request.source, *(header.read_bytes() for header in headers if header.is_file())]
    names = {name.decode() for text in texts for name in re.findall(rb"\bcu[A-Z]\w*", text)}
    source = "".join(f"void {name}(void) {{}}\n" for name in sorted(names))
    library = of_text(source, "stub", ccflags=["-O0", f"-Wl,-soname,{LIBCUDA}"])
    shutil.copy(library.build("--library").path, stub)
    stub.with_name("libcuda.so").symlink_to(LIBCUDA)


def _check_loads(module: str, stub: Path | None) -> None:
    """The stub's symbols stay private, so the module gets them only if it needs that library."""
    try:
        for library in filter(None, [stub, module]):
            ctypes.CDLL(str(library), os.RTLD_NOW | os.RTLD_LOCAL)
    except OSError as error:
        raise CompileError(
            f"the driver module does not load: {error}\nrecord a run with XTASK_TRITON_RECORD=DIR"
        ) from error
