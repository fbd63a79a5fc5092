"""A *recording*: a folder with the modules that a run needed, which needs nothing else to be used.

Each request has a folder `NAME-KEY`, whose key covers the source, the libraries and the flags.
That holds an *entry*, a JSON file, for each Python, Triton and set of search folders that it was
recorded with, and the modules under their digests. Nothing there names the folder's own place.
"""

from __future__ import annotations

import hashlib
import json
import os
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import NamedTuple

from xtask_modules import CompileError

from . import RECORD

FORMAT_VERSION = 1
SUFFIX = EXTENSION_SUFFIXES[0]


class Request(NamedTuple):
    name: str
    source: bytes
    language: str
    library_dirs: list[str]
    include_dirs: list[str]
    libraries: list[str]
    ccflags: list[str]


class Entry(NamedTuple):
    version: int
    # The ending of this Python's modules, which names its ABI.
    python: str
    triton: str
    folders: list[list[str]]
    sha256: str


def add(recording: Path, request: Request, triton: str, module: bytes) -> None:
    folders = [request.library_dirs, request.include_dirs]
    entry = Entry(FORMAT_VERSION, SUFFIX, triton, folders, _digest(module))
    place = _place(recording, request)
    try:
        place.mkdir(parents=True, exist_ok=True)
        # The module first, so that no entry is ever without it.
        _write(place / f"{entry.sha256}{SUFFIX}", module)
        name = _digest(json.dumps([SUFFIX, triton, folders]).encode())[:16]
        _write(place / f"{name}.json", json.dumps(entry._asdict(), indent=2).encode())
    except OSError as error:
        raise CompileError(f"cannot record `{request.name}`: {error}\ncheck {RECORD}") from error


def find(recording: Path, request: Request, triton: str) -> Path:
    def refusal(problem: str) -> CompileError:
        return CompileError(
            f"cannot replay `{request.name}` from `{recording}`: {problem}\n"
            f"run this same work once with {RECORD}=DIR, where there is a C compiler and this "
            "Python and Triton, and ship that folder"
        )

    def read(files: list[Path]) -> list[Entry]:
        try:
            stored = [json.loads(file.read_bytes()) for file in files]
            if any(entry["version"] != FORMAT_VERSION for entry in stored):
                raise refusal(f"its format is not version {FORMAT_VERSION}; update xtask, or")
            return [Entry(**entry) for entry in stored]
        except (OSError, ValueError, TypeError, KeyError) as error:
            raise refusal(f"an entry is damaged ({error!r})") from error

    def fits(entry: Entry) -> bool:
        return (entry.python, entry.triton) == (SUFFIX, triton)

    place = _place(recording, request)
    entries = list(filter(fits, read(list(place.glob("*.json")))))
    if not entries:
        others = read(list(recording.glob("*/*.json")))
        if not others:
            raise refusal("nothing is recorded there")
        if any(map(fits, others)):
            raise refusal("it was not recorded, or had another source or other flags")
        raise refusal(
            f"it was recorded for Triton {others[0].triton} and Python's {others[0].python}, "
            f"and this is Triton {triton} with {SUFFIX}"
        )
    # The folders may well have other names here. That matters only if they gave different modules.
    folders = [request.library_dirs, request.include_dirs]
    entries = [entry for entry in entries if entry.folders == folders] or entries
    if any(entry.sha256 != entries[0].sha256 for entry in entries):
        raise refusal("it was recorded with several sets of folders, and none is this one")
    module = place / Path(f"{entries[0].sha256}{SUFFIX}").name
    if not module.is_file() or _digest(module.read_bytes()) != entries[0].sha256:
        raise refusal(f"`{module}` is missing or damaged: it does not have the recorded digest")
    return module


def _place(recording: Path, request: Request) -> Path:
    key = [_digest(request.source), request.language, request.libraries, request.ccflags]
    return recording / f"{Path(request.name).name}-{_digest(json.dumps(key).encode())[:32]}"


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _write(path: Path, content: bytes) -> None:
    """In one step, since many processes may record at once."""
    if path.is_file() and path.read_bytes() == content:
        return
    staged = path.with_name(f".{os.urandom(8).hex()}.new")
    try:
        staged.write_bytes(content)
        os.replace(staged, path)
    finally:
        staged.unlink(missing_ok=True)
