"""A *recording*: a folder with the modules that a run needed, which needs nothing else to be used.

Each source, with its libraries and flags, has a folder `NAME-KEY`. That holds the modules under
their digests, and an *entry*, a JSON file, for each Python, Triton and set of search folders.

An entry lists the project's files that the build read. Each is named from a *root*: the source's
folder, a search folder or the working folder. So the project may lie elsewhere when it is replayed.
A file that is gone counts as unchanged. Of several entries, replay takes the one whose files are
present, or else the one with the request's folders, and refuses if that leaves a choice.
Recording again removes the entries whose files have changed.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import NamedTuple

from xtask_modules import CompileError

from . import RECORD
from .request import Request

FORMAT_VERSION = 2
SUFFIX = EXTENSION_SUFFIXES[0]
ENTRIES = "[0-9a-f]" * 16 + ".json"


class Entry(NamedTuple):
    version: int
    # The ending of this Python's modules, which names its ABI.
    python: str
    triton: str
    # Those of libraries and of headers.
    folders: list[list[str]]
    sha256: str
    # Each root's folder. Version 1 has neither these nor files.
    roots: dict[str, str] | None = None
    # For each root, the paths from there with their digests. Those that were absent have none.
    files: dict[str, dict[str, str | None]] | None = None

    def comparisons(self, roots: dict[str, str]) -> dict[Path, bool]:
        """Each file that a build under `roots` may find, and whether it is the recorded one."""
        digests: dict[str, set[str | None]] = {}
        places: dict[Path, str] = {}
        for root, files in (self.files or {}).items():
            for name, digest in files.items():
                digests.setdefault(name, set()).add(digest)
                if digest:
                    places.update(dict.fromkeys(self._places(root, name, roots), name))
                elif root in roots and os.path.isfile(os.path.join(roots[root], name)):
                    places[Path(roots[root], name)] = name
        return {path: _digest(path.read_bytes()) in digests[name] for path, name in places.items()}

    def _places(self, root: str, name: str, roots: dict[str, str]) -> list[Path]:
        def present(folders: list[str]) -> list[Path]:
            return [Path(each, name) for each in folders if Path(each, name).is_file()]

        def of_its_kind(among: dict[str, str]) -> list[str]:
            return [folder for at, folder in among.items() if at.split()[0] == root.split()[0]]

        home = present([roots[root]] if root in roots else [])
        then, now = of_its_kind(self.roots or {}), of_its_kind(roots)
        if root == "working":
            # A flag may as well have named it by its full path.
            return home or present(then)
        return home if home and now == then else home + present(now)[:1]


class Refusal(Exception):
    """Why there is no module to replay."""


def add(
    recording: Path, request: Request, triton: str, module: bytes, files: dict[str, str | None]
) -> Path:
    """`files` are those that the build read, each with its digest, or looked for in vain."""
    folders, roots = _folders(request), _roots(request)
    named = _by_root(files, roots)
    entry = Entry(FORMAT_VERSION, SUFFIX, triton, folders, _digest(module), roots, named)
    place = _place(recording, request)
    own = [roots.get("source"), roots["working"] if "working" in named else None]
    name = _digest(json.dumps([SUFFIX, triton, folders, own]).encode())[:16]
    try:
        place.mkdir(parents=True, exist_ok=True)
        # The module first, so that no entry is ever without it.
        _write(place / f"{entry.sha256}{SUFFIX}", module)
        _write(place / f"{name}.json", json.dumps(entry._asdict(), indent=2).encode())
        for file, old in _read(place, ENTRIES).items():
            if file.stem != name and _is_outdated(old, entry):
                file.unlink(missing_ok=True)
    except (OSError, Refusal) as error:
        raise CompileError(
            f"cannot record `{request.name}` in `{recording}`: {error}\nrecord into another folder"
        ) from error
    return place / f"{entry.sha256}{SUFFIX}"


def find(recording: Path, request: Request, triton: str) -> Path:
    place = _place(recording, request)
    try:
        entries = [each for each in _read(place, ENTRIES).values() if _fits(each, triton)]
        if not entries:
            raise Refusal(_why_absent(recording, triton))
        digest = _choose(entries, request).sha256
        module = place / Path(f"{digest}{SUFFIX}").name
        if not module.is_file() or _digest(module.read_bytes()) != digest:
            raise Refusal(f"`{module}` is missing or damaged: it does not have the recorded digest")
    except (OSError, Refusal) as error:
        raise CompileError(
            f"cannot replay `{request.name}` from `{recording}`: {error}\n"
            f"run `python -m xtask_triton prebuild DIR`, or this same work with {RECORD}=DIR, "
            "where there is a C compiler and this Python and Triton, and ship that folder"
        ) from None
    return module


def _choose(entries: list[Entry], request: Request) -> Entry:
    roots = _roots(request)
    compared = [(entry, entry.comparisons(roots)) for entry in entries]
    possible = [entry for entry, same in compared if all(same.values())]
    if not possible:
        changed = next(path for path, same in compared[0][1].items() if not same)
        raise Refusal(f"`{changed}` is not what the recorded build read")

    def is_here(entry: Entry) -> bool:
        source = (entry.roots or roots).get("source")
        return _absolute(entry.folders) == _folders(request) and source == roots.get("source")

    # Files that are here say more than the names of folders, which may well be others.
    seen = [entry for entry, same in compared if same and all(same.values())]
    best = seen or possible
    best = list(filter(is_here, best)) or best

    def is_alike(entry: Entry) -> bool:
        has_same_files = entry.files is not None and entry.files == best[0].files
        return entry.sha256 == best[0].sha256 or (
            has_same_files and entry.folders[0] == best[0].folders[0]
        )

    if not all(map(is_alike, best)):
        raise Refusal("it was recorded with several sets of folders, and none is this one")
    return best[0]


def _is_outdated(old: Entry, new: Entry) -> bool:
    """Only here can that be seen, since replay may have none of the files."""
    if not _fits(old, new.triton):
        return False
    if old.roots is None:
        return _absolute(old.folders)[1:] == new.folders[1:]
    return not all(old.comparisons(old.roots).values())


def _why_absent(recording: Path, triton: str) -> str:
    others = list(_read(recording, f"*/{ENTRIES}").values())
    if not others:
        return "nothing is recorded there"
    if any(_fits(entry, triton) for entry in others):
        return "it was not recorded, or had another source or other flags"
    return (
        f"it was recorded for Triton {others[0].triton} and Python's {others[0].python}, "
        f"and this is Triton {triton} with {SUFFIX}"
    )


def _fits(entry: Entry, triton: str) -> bool:
    return (entry.python, entry.triton) == (SUFFIX, triton)


def _read(folder: Path, pattern: str) -> dict[Path, Entry]:
    entries = {}
    for file in sorted(folder.glob(pattern)):
        try:
            stored = json.loads(file.read_bytes())
            if stored["version"] not in range(1, FORMAT_VERSION + 1):
                raise Refusal(f"its format is newer than version {FORMAT_VERSION}; update xtask")
            entries[file] = Entry(**stored)
        except FileNotFoundError:
            # Another process has just found it outdated.
            continue
        except (ValueError, TypeError, KeyError) as error:
            raise Refusal(f"`{file}` is damaged ({error!r})") from error
    return entries


def _roots(request: Request) -> dict[str, str]:
    libraries, headers = _folders(request)
    roots = {"source": str(request.file.parent)} if request.file else {}
    roots.update({f"headers {at}": folder for at, folder in enumerate(headers)})
    roots.update({f"libraries {at}": folder for at, folder in enumerate(libraries)})
    with contextlib.suppress(FileNotFoundError):
        roots["working"] = os.getcwd()
    return {**roots, "elsewhere": ""}


def _by_root(
    files: dict[str, str | None], roots: dict[str, str]
) -> dict[str, dict[str, str | None]]:
    """Each file goes under the nearest search folder that holds it, if there is one."""

    def rank(root: str) -> tuple[bool, int]:
        return root not in ("working", "elsewhere"), len(roots[root])

    named: dict[str, dict[str, str | None]] = {}
    for file, digest in sorted(files.items()):
        root = max(
            (at for at, own in roots.items() if not own or Path(file).is_relative_to(own)), key=rank
        )
        name = str(Path(file).relative_to(roots[root])) if roots[root] else file
        named.setdefault(root, {})[name] = digest
    return named


def _folders(request: Request) -> list[list[str]]:
    return _absolute([request.library_dirs, request.include_dirs])


def _absolute(lists: list[list[str]]) -> list[list[str]]:
    return [[str(Path(folder).absolute()) for folder in folders] for folders in lists]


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
