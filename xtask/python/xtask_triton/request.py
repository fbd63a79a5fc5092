"""A *request*: all that a caller of Triton's builder has said of one library that it wants."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from xtask_modules import _Built, _compile, _is_alone, _options

Strings = Sequence[str]


class Request(NamedTuple):
    name: str
    source: bytes
    # `None` if the source is only text.
    file: Path | None
    # "c" or "c++", or else the ending of a file that only Triton can build.
    language: str
    library_dirs: list[str]
    include_dirs: list[str]
    libraries: list[str]
    ccflags: list[str]

    def build(self, *flags: str) -> _Built:
        """Through our cache. `flags` are for `compile-module`."""
        arguments = _options(
            self.name, self.library_dirs, self.include_dirs, self.libraries, self.ccflags
        )
        arguments += [f"--language={self.language}", *flags, str(self.file or "-")]
        return _compile(arguments, b"" if self.file else self.source)


def of_text(
    src: str,
    name: str,
    library_dirs: Strings | None = None,
    include_dirs: Strings | None = None,
    libraries: Strings | None = None,
    ccflags: Strings | None = None,
    language: str = "c",
) -> Request:
    lists = map(_plain, [library_dirs, include_dirs, libraries, ccflags])
    return Request(name, src.encode(), None, language, *lists)


def of_file(
    src_path: str,
    name: str,
    library_dirs: Strings | None = None,
    include_dirs: Strings | None = None,
    libraries: Strings | None = None,
    ccflags: Strings | None = None,
) -> Request:
    file = Path(src_path).absolute()
    languages = {".c": "c", ".cc": "c++", ".cpp": "c++", ".cxx": "c++"}
    lists = map(_plain, [library_dirs, include_dirs, libraries, ccflags])
    return Request(name, file.read_bytes(), file, languages.get(file.suffix, file.suffix), *lists)


def of_build_step(
    name: str,
    src: str,
    srcdir: str,
    library_dirs: Strings | None,
    include_dirs: Strings | None,
    libraries: Strings | None,
    ccflags: Strings | None = None,
    language: str = "c",
) -> Request:
    folder = os.path.abspath(srcdir)
    request = of_file(src, name, library_dirs, [*(include_dirs or []), folder], libraries, ccflags)
    if language == "c++" and request.language == "c":
        request = request._replace(language=language)
    if request.file == Path(folder, os.path.basename(src)) and _is_alone(request.file):
        others = [each for each in request.include_dirs if os.path.abspath(each) != folder]
        return request._replace(file=None, include_dirs=others)
    return request


# Each function of Triton's builder, with ours that has its parameters.
READERS: dict[str, Callable[..., Request]] = {
    "compile_so_from_src": of_text,
    "compile_so_from_file": of_file,
    "compile_module_from_src": of_text,
    "compile_module_from_file": of_file,
    "_build": of_build_step,
}


def _plain(values: Strings | None) -> list[str]:
    return [str(value) for value in values or [] if value]
