"""Imports the extension named by argv[1] from the file argv[2], then says so."""

import sys

sys.path[:] = [folder for folder in sys.path if folder]  # Not the working folder.


def load(name: str, path: str) -> None:
    # What importlib.util calls, without the time that importing it takes.
    from _frozen_importlib import module_from_spec
    from _frozen_importlib_external import ExtensionFileLoader, spec_from_file_location

    loader = ExtensionFileLoader(name, path)
    spec = spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    loader.exec_module(module_from_spec(spec))


load(sys.argv[1], sys.argv[2])
print("\nxtask: imported")
