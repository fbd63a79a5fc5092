#!/usr/bin/env bash
# Sets up what builds and runs x86_64-pc-windows-gnu Rust on Debian 12, with Windows' own
# cargo.exe, rustc.exe and python.exe on Wine's PATH.
# Usage: windows-toolchain.sh DIR && . DIR/env.sh
# Needs root (for apt), Rust by rustup, and micromamba. Safe to run again.
set -euo pipefail
[ $# = 1 ] || { echo "usage: $0 DIR" >&2; exit 2; }
. "$(dirname "$0")/tools.sh"
mkdir -p "$1"
cd "$1"
dir=$(pwd -P)
exec 9>.lock
flock 9
target=x86_64-pc-windows-gnu
wine_rust=1.93.1 # the newest win-64 Rust that was on offer
unset RUSTUP_TOOLCHAIN RUSTFLAGS CARGO_ENCODED_RUSTFLAGS

conda() { # PREFIX ARGS...
    CONDA_OVERRIDE_WIN=10 \
        micromamba create -qy -r "$dir/.scratch/mamba" -c conda-forge -p "$dir/$1" "${@:2}"
}

build_std() { # RUSTC PREFIX_WITH_RUST_SRC SYSROOT
    local library=$dir/$2/lib/rustlib/src/rust/library out=$3/lib/rustlib/$target/lib name
    mkdir -p "$out"
    # The metadata suffix keeps std's own hashbrown, libc etc. apart from a project's.
    RUSTC=$1 RUSTC_BOOTSTRAP=1 __CARGO_DEFAULT_LIB_METADATA=private-std \
        RUSTFLAGS='-Zforce-unstable-if-unmarked -Cembed-bitcode=yes --cap-lints=allow' \
        cargo build --quiet --locked --release --target $target --features backtrace \
        --manifest-path "$library/sysroot/Cargo.toml" --target-dir "$2/target"
    cp "$2/target/$target"/release/deps/*.{rlib,rmeta} "$out/"
    for name in rsbegin rsend; do
        RUSTC_BOOTSTRAP=1 "$1" --target $target --emit=obj --cap-lints=allow \
            -o "$out/$name.o" "$library/rtstartup/$name.rs"
    done
}

# 1. The mingw linker and C/C++ compilers, and Wine.
apt_install gcc-mingw-w64-x86-64 g++-mingw-w64-x86-64 wine wine64

# 2. The target's std: from rustup, or where that cannot download, compiled from source into a
# private copy of the toolchain.
toolchain=$dir/toolchain
if [ "$(cat toolchain/.done 2>/dev/null)" = "$(rustc -V)" ]; then
    :
elif timeout 300 rustup target add $target 2>/dev/null; then
    toolchain=$(rustc --print sysroot)
else
    host=$(rustc --print sysroot)
    rm -rf toolchain .scratch
    mkdir -p toolchain/lib/rustlib
    # Real copies: rustc finds its sysroot from where librustc_driver really lies.
    cp -a "$host/bin" toolchain/
    cp -a "$host"/lib/*.so* toolchain/lib/
    ln -s "$host"/lib/rustlib/{etc,"$(rustc --print host-tuple)"} toolchain/lib/rustlib/
    conda .scratch/src --no-deps "rust-src=$(rustc -V | cut -d' ' -f2)"
    build_std rustc .scratch/src toolchain
    rustc -V >toolchain/.done
fi

# 3. A Wine prefix. Rust's std imports ProcessPrng from a DLL that Wine 8 lacks.
export WINEPREFIX=$dir/wine WINEDEBUG=-all WINEDLLOVERRIDES='mscoree,mshtml,winemenubuilder.exe='
if [ ! -e wine/.done ]; then
    wine wineboot --init 9>&-
    wine winecfg -v win10 9>&-
    wineserver --wait
    x86_64-w64-mingw32-gcc -shared -O2 -xc - -o wine/drive_c/windows/system32/bcryptprimitives.dll -ladvapi32 <<'C'
#include <windows.h>
#include <ntsecapi.h>
__declspec(dllexport) BOOL WINAPI ProcessPrng(PBYTE data, SIZE_T size) {
    return size <= MAXDWORD && RtlGenRandom(data, (ULONG)size);
}
C
    touch wine/.done
fi

# 4. Windows-hosted tools. Their std is compiled by the Linux rustc of the same release.
if [ ! -e win/.done ]; then
    rm -rf win .scratch
    conda win --platform win-64 rust=$wine_rust python=3.11
    conda .scratch/rust --no-deps {rust,rust-src,rust-std-x86_64-unknown-linux-gnu}=$wine_rust
    build_std "$dir/.scratch/rust/bin/rustc" .scratch/rust win/Library
    libs=win/Library/lib/rustlib/$target/lib/self-contained
    mkdir -p $libs
    for name in crt2.o dllcrt2.o lib{kernel32,user32,ntdll,userenv,ws2_32,dbghelp,msvcrt,mingwex,mingw32,pthread,gcc,gcc_eh}.a; do
        cp -L "$(x86_64-w64-mingw32-gcc -print-file-name=$name)" $libs/
    done
    # No gcc.exe here: link DLLs with rust-lld. Only cargo.exe reads this file.
    mkdir -p "wine/drive_c/users/$(id -un)/.cargo"
    cat >"wine/drive_c/users/$(id -un)/.cargo/config.toml" <<TOML
[target.$target]
linker = "rust-lld"
rustflags = ["-Clink-self-contained=yes", "-Clink-arg=--entry=DllMainCRTStartup"]
TOML
    touch win/.done
fi
rm -rf .scratch

printf 'export %s=%q\n' RUSTUP_TOOLCHAIN "$toolchain" \
    WINEPREFIX "$WINEPREFIX" WINEDEBUG "$WINEDEBUG" WINEDLLOVERRIDES "$WINEDLLOVERRIDES" \
    WINEPATH "Z:${dir//\//\\}\\win\\Library\\bin;Z:${dir//\//\\}\\win" >env.sh
echo "ready: . $dir/env.sh"
