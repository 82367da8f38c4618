#!/usr/bin/env bash
# Fills dist/ with the sdists of both distributions, and their manylinux wheels for each
# architecture named. `make dist` runs it with uv, maturin and zig on the PATH.
set -euo pipefail
cd "$(dirname "$0")/.."
dist=$PWD/dist
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/core/target}

command -v cargo >/dev/null || { echo "make dist needs Rust, and cargo is not on the PATH." >&2; exit 1; }
for architecture in "$@"; do
  target=$architecture-unknown-linux-gnu
  [ -d "$(rustc --print target-libdir --target "$target")" ] || {
    echo "Rust lacks its library for $target. Run \`rustup target add $target\`," \
      "or leave it out of ARCHITECTURES." >&2
    exit 1
  }
done

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
uv build --quiet --sdist --out-dir "$work/dist" core
uv build --quiet --sdist --out-dir "$work/dist" .

# Wheels are built from the sdists, which shows that those are whole.
tar -xf "$work"/dist/resumegate-*.tar.gz -C "$work"
for architecture in "$@"; do
  (cd "$work"/resumegate-*/ && maturin build --quiet --release --zig --compatibility manylinux2014 \
    --target "$architecture-unknown-linux-gnu" --out "$work/dist")
  RESUMEBENCH_GATE_WHEEL=$(echo "$work"/dist/resumegate-*_"$architecture".whl) \
    uv build --quiet --wheel --out-dir "$work/dist" "$work"/dist/resumebench-*.tar.gz
done

mkdir -p "$dist"
rm -f "$dist"/resume{bench,gate}-*
mv "$work"/dist/resume* "$dist"
ls -1 dist/resume*
