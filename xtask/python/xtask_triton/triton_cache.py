"""Triton's own cache, which back ends and PyTorch use without going through the builder."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType
from typing import Any

_is_asking = ContextVar("is_asking", default=False)
_can_ask = False


class _Answer(BaseException):
    """Carries the cache manager that Triton chose out of its builder, before that builds."""


def take_over(builder: ModuleType) -> None:
    global _can_ask
    get_manager = vars(builder).get("get_cache_manager")
    manager = getattr(sys.modules.get("triton.runtime.cache"), "FileCacheManager", None)
    if get_manager is None or manager is None:
        return
    get_file = manager.get_file

    def get_manager_or_answer(key: str) -> object:
        if _is_asking.get():
            raise _Answer(get_manager(key))
        return get_manager(key)

    # A back end that calls `_build` looks here first, and a hit would go unchecked.
    def get_file_unless_library(self: object, filename: str) -> object:
        return None if filename.endswith((".so", ".pyd")) else get_file(self, filename)

    vars(builder)["get_cache_manager"] = get_manager_or_answer
    manager.get_file = get_file_unless_library
    _can_ask = True


def file_driver(name: str, module: ModuleType, call_theirs: Callable[[], Any]) -> None:
    """PyTorch exports a driver module's `__file__`, and takes its folder for Triton's key."""
    if not (_can_ask and name.endswith("_utils") and module.__file__):
        return
    content, asking = Path(module.__file__).read_bytes(), _is_asking.set(True)
    # The module works where it is, so a cache that cannot be written is no error.
    with contextlib.suppress(OSError):
        try:
            call_theirs()
        except _Answer as answer:
            suffix = "".join(Path(module.__file__).suffixes)
            module.__file__ = answer.args[0].put(content, name + suffix, binary=True)
        finally:
            _is_asking.reset(asking)
