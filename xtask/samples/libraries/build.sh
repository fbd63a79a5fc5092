#!/bin/sh
# Rebuilds the DLLs in this folder. Needs clang-22, lld-22 and llvm-22.
set -eu
cd "$(dirname "$0")"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
imports() { # DLL FUNCTION
    printf 'LIBRARY %s\nEXPORTS\n%s\n' "$1" "$2" >"$work/def"
    llvm-dlltool-22 -m i386:x86-64 -d "$work/def" -l "$work/$2.lib"
}
dll() { # NAME MACHINE MACRO [LINKER ARGUMENTS]
    name=$1
    clang-22 --target="$2-pc-windows-msvc" -O2 -D"$3" -c library.c -o "$work/o"
    shift 3
    lld-link-22 /dll /noentry /nodefaultlib /noimplib /timestamp:0 "/out:$name.dll" "$work/o" "$@"
    chmod -x "$name.dll"
}
imports KERNEL32.dll GetTickCount
imports amdhip64_6.dll hipInit
imports Helper.dll help
dll delivered x86_64 PLAIN
dll arm64 aarch64 PLAIN
dll lost-export x86_64 LOST
dll system-and-delayed x86_64 SYSTEM "$work/GetTickCount.lib" "$work/hipInit.lib" /delayload:amdhip64_6.dll
dll needs-helper x86_64 NEEDS "$work/help.lib"
dll helper x86_64 HELPER=help
dll old-helper x86_64 HELPER=other
