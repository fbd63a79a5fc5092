"""Prints what building an extension for this interpreter takes, one fact a line."""

import sys

sys.path[:] = [folder for folder in sys.path if folder]  # Not the working folder.


def facts() -> "list[str]":
    import os
    import sysconfig

    # Debian's default scheme names /usr/local, where there are no headers.
    scheme = "nt" if os.name == "nt" else "posix_prefix"
    library = ""
    if os.name == "nt":
        version = sysconfig.get_config_var("py_version_nodot")
        threading = "t" if sysconfig.get_config_var("Py_GIL_DISABLED") else ""
        library = os.path.join(sys.base_prefix, f"python{version}{threading}.dll")
    return [
        sys.executable,
        sys.version.split()[0],
        sysconfig.get_config_var("EXT_SUFFIX"),
        sysconfig.get_paths(scheme=scheme)["include"],
        library,
    ]


sys.stdout.buffer.write("".join(f"{fact}\n" for fact in ["xtask", *facts()]).encode())
