"""The command that Triton itself would run for a request.

Distributions patch it: conda-forge's Triton finds `cuda.h` only by a folder that its builder adds.
So that builder is called, and stopped as it starts the compiler.
"""

from __future__ import annotations

import os
import subprocess
import sys
import sysconfig
from collections.abc import Callable

from . import BUILDER
from .request import Request

# Stand-ins by which we know the request's parts in the command. No such file is read or made.
_FOLDER = "xtask-folder"
_SOURCE = "xtask-source.c"
_FLAGS = "-Dxtask_flags"
# `compile-module` passes these by itself.
_USUAL = {_SOURCE, "-O3", "-std=c++17", "-shared", "-fPIC", "-Wno-psabi"}


class _Started(BaseException):
    """Carries the compiler's command out of Triton's builder."""


class _Subprocess:
    """Takes the place of that module in the builder, and stops only our own question."""

    def __getattr__(self, name: str) -> object:
        return getattr(subprocess, name)

    def check_call(self, command: list[str], **options: object) -> object:
        if _SOURCE in command:
            raise _Started(command)
        theirs: Callable[..., int] = subprocess.check_call
        return theirs(command, **options)


def completed(request: Request) -> Request:
    """With the folders, libraries and flags of that command. As it is, if Triton gives none."""
    command = _ask(request)
    if command is None:
        return request
    scheme = "nt" if os.name == "nt" else "posix_prefix"
    usual_folders = {_FOLDER, sysconfig.get_paths(scheme=scheme)["include"]}
    usual_folders -= set(request.include_dirs)

    whole = request._replace(library_dirs=[], include_dirs=[], libraries=[], ccflags=[])
    words = map(str, command[1:])
    for word in words:
        flag, value = word[:2], word[2:]
        if flag in ("-o", "-I", "-L", "-l"):
            value = value or next(words, "")
        if flag == "-I":
            whole.include_dirs.extend({value} - usual_folders)
        elif flag == "-L":
            whole.library_dirs.append(value)
        elif flag == "-l":
            whole.libraries.append(value[1:] if value[1:] in request.libraries else value)
        elif word == _FLAGS:
            whole.ccflags.extend(request.ccflags)
        elif flag != "-o" and word not in _USUAL:
            whole.ccflags.append(word)

    # `compile-module` adds these last. Before a distribution's folder they must keep their place.
    last_folders = {os.environ.get(f"TRITON_CUDA{part}_PATH") for part in ("CRT", "RT")}
    last_folders -= set(request.include_dirs)
    while whole.include_dirs and whole.include_dirs[-1] in last_folders:
        whole.include_dirs.pop()
    return whole


def _ask(request: Request) -> list[str] | None:
    builder = sys.modules.get(BUILDER)
    build = getattr(builder, "_build", None)
    knobs = getattr(getattr(builder, "knobs", None), "build", None)
    # With `impl` set, the builder has no command.
    if build is None or not hasattr(builder, "subprocess") or getattr(knobs, "impl", None):
        return None
    build = getattr(build, "__wrapped__", build)
    vars(builder)["subprocess"] = _Subprocess()
    lists = [request.library_dirs, request.include_dirs, request.libraries, [_FLAGS]]
    arguments = [request.name, _SOURCE, _FOLDER, *map(list, lists), request.language]
    try:
        build(*arguments[: build.__code__.co_argcount])
    except _Started as started:
        return list(started.args[0])
    except RuntimeError:
        # It has found no compiler, and our build says what to do about that.
        pass
    return None
