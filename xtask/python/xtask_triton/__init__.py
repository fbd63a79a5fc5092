"""Waits for Triton to be imported, and then takes over its building of C modules.

`xtask_triton.pth` calls `install` as Python starts, if one of our variables is set. Every
Python process of the user's pays for this file, so it imports nothing that is not loaded.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

RECORD = "XTASK_TRITON_RECORD"
REPLAY = "XTASK_TRITON_REPLAY"
BUILDER = "triton.runtime.build"


def install() -> None:
    # A child process may have another working folder.
    for variable in (RECORD, REPLAY):
        if os.environ.get(variable, "") not in ("", "0"):
            os.environ[variable] = os.path.abspath(os.environ[variable])
        else:
            os.environ.pop(variable, None)
    if not any(isinstance(finder, _Watcher) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Watcher())


class _Watcher:
    """Finds nothing itself. It adds a step to the loading of Triton and of its builder."""

    def find_spec(
        self, name: str, path: "Sequence[str] | None", target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if name not in ("triton", BUILDER):
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        finders = (finder for finder in later if hasattr(finder, "find_spec"))
        spec = next(filter(None, (each.find_spec(name, path, target) for each in finders)), None)
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_and_hook(module: "ModuleType") -> None:
            execute(module)
            if module.__name__ == name:
                from . import hook

                # The back ends import the builder's functions by name, so this cannot wait.
                if name == BUILDER:
                    hook.take_over(module)
                else:
                    hook.check_taken_over()

        spec.loader.exec_module = execute_and_hook  # type: ignore[method-assign]
        return spec
