# A sample for .github/workflows/. It expects `switches`, `base` and `glibc` in xtask.toml, a choices file for
# each target, and three scripts of yours:
#   scripts/set-up.sh   installs ROCm and LLVM, and checks ZLUDA out into external/ZLUDA with its crates fetched
#   scripts/get-dll.sh  fetches app.dll
#   scripts/stage.sh    fills stage/ from build/ship/runtime and merged/
name: release
on:
  push:
    tags: ["v*"]
env:
  COMPILE: cargo xtask compile-pack app.dll build/ship/runtime/zluda/libcuda.so packs --profile k.log m.log
jobs:
  capture:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: |
          scripts/set-up.sh
          cargo xtask patches apply
          cargo xtask capture-runtime --release --bare --output build/ship --timeout 18000
          # An artifact keeps no links and no run bits.
          tar -cf ship.tar build/ship
      - uses: actions/upload-artifact@v4
        with: { name: ship, path: ship.tar }

  # Each target's `default` is compiled once, and its cache is handed on to the variants.
  default:
    needs: capture
    runs-on: ubuntu-24.04
    strategy:
      matrix: { arch: [gfx1101, gfx1201] }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: { name: ship }
      - run: tar -xf ship.tar && scripts/get-dll.sh
      - run: ${{ env.COMPILE }} --arch ${{ matrix.arch }}
      - uses: actions/upload-artifact@v4
        with: { name: "cache-${{ matrix.arch }}", path: packs.cache }

  variants:
    needs: default
    runs-on: ubuntu-24.04
    strategy:
      matrix: { arch: [gfx1101, gfx1201], variant: [max-ilp, max-memory-clause, wave64] }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: { name: ship }
      - uses: actions/download-artifact@v4
        with: { name: "cache-${{ matrix.arch }}", path: packs.cache }
      - run: tar -xf ship.tar && scripts/get-dll.sh
      - run: ${{ env.COMPILE }} --arch ${{ matrix.arch }} --variant ${{ matrix.variant }}
      - uses: actions/upload-artifact@v4
        with: { name: "packs-${{ matrix.arch }}-${{ matrix.variant }}", path: packs }

  release:
    needs: variants
    runs-on: ubuntu-24.04
    permissions: { contents: write }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: { name: ship }
      - uses: actions/download-artifact@v4
        with: { pattern: packs-*, path: parts }
      - run: |
          tar -xf ship.tar && scripts/get-dll.sh
          mkdir packs
          for part in parts/*; do cp -r "$part"/* packs; done
          cargo xtask verify-pack packs
          for arch in gfx1101 gfx1201; do
            cargo xtask merge-pack "packs/default/$arch" "merged/$arch" --choose "choices-$arch.json"
          done
          scripts/stage.sh
          cargo xtask dist stage build/release.zip --capture build/ship --dll app.dll
      - run: gh release create "$GITHUB_REF_NAME" build/release.zip build/release.zip.sha256 --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
