"""Asks the installed Triton where it would look for some modules. JSON comes in, and goes out."""

import importlib
import inspect
import json
import os
import platform
import sys
from typing import Any, NoReturn
from unittest import mock

builder = importlib.import_module("triton.runtime.build")
get_cache_manager = builder.get_cache_manager


class Asked(BaseException):
    """Carries the folder's name out of the builder, before that builds."""


def stop(key: str) -> NoReturn:
    raise Asked(os.path.basename(get_cache_manager(key).cache_dir))


def folder_for(request: dict[str, str], lists: dict[str, Any], file_format: str) -> str:
    if hasattr(builder, "compile_module_from_file"):
        build, source = builder.compile_module_from_file, request["file"]
    else:
        with open(request["file"], encoding="utf-8", newline="") as file:
            build, source = builder.compile_module_from_src, file.read()
    # A list that is not given stands for Triton's `None`, which its key tells from an empty one.
    known = inspect.signature(build).parameters
    given = {name: values for name, values in lists.items() if values and name in known}
    builder.platform_key.cache_clear()
    architecture = ("64bit" if sys.maxsize > 2**32 else "32bit", file_format)
    with mock.patch.object(platform, "architecture", return_value=architecture):
        try:
            build(source, request["name"], **given)
        except Asked as asked:
            return str(asked)
    sys.exit("it did not look in its cache")


vars(builder)["get_cache_manager"] = stop
question = json.loads(sys.stdin.buffer.read())
# The key holds the format of Python's executable only where file(1) is installed.
formats = ["WindowsPE" if os.name == "nt" else "ELF", ""]
keys = [
    [folder_for(request, question["lists"], each) for each in formats]
    for request in question["requests"]
]
print("\n" + json.dumps(keys))
