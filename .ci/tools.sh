# Shared by the scripts in this folder.

# Downloaded tools are kept between runs.
tools=${XTASK_CI_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/xtask-ci}
mkdir -p "$tools"

step() { printf '\n== %s (at %s)\n' "$*" "$(date +%T)"; }

apt_install() {
    local installed
    installed=$(dpkg-query -Wf '${db:Status-Status}\n' "$@" 2>/dev/null | grep -cx installed || true)
    [ "$installed" != $# ] || return 0
    apt-get update -qq || echo "apt-get update failed in part; trying the install anyway" >&2
    DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=600 install -qq --no-install-recommends "$@"
}

lint_rust() { # MANIFEST [CLIPPY OPTIONS]
    cargo fmt --all --check --manifest-path "$1"
    cargo clippy --quiet --locked --all-targets --manifest-path "$@" -- -D warnings
}

# From here on, cargo builds against glibc 2.28.
use_old_glibc() {
    sysroot=$tools/glibc/x86_64-conda-linux-gnu/sysroot
    [ -e "$tools/glibc/lib/libgcc_s.so.1" ] ||
        micromamba create -qy -p "$tools/glibc" -c conda-forge sysroot_linux-64=2.28 libgcc
    # Debian's gcc looks in its own folders before those of a sysroot.
    local flags=(--sysroot="$sysroot" -B"$sysroot/usr/lib64" -L"$sysroot/usr/lib64" -L"$tools/glibc/lib")
    export CFLAGS=${flags[0]} RUSTFLAGS=${flags[*]/#/-Clink-arg=}
}
