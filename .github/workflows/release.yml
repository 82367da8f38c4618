# Builds and tries the sdists and wheels. A tag's files go into a draft release; no index gets them.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-24.04
    container: rust:1-bookworm # Debian, whose package sources also have the arm64 Python
    timeout-minutes: 45
    steps:
      - run: |
          apt-get update -qq
          apt-get install -y -qq --no-install-recommends python3-venv qemu-user
          rustup target add aarch64-unknown-linux-gnu
          git config --global --add safe.directory '*'
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # pip clones the checkout
          persist-credentials: false
      - run: make dist
      - name: The tag names the version that was built
        if: github.ref_type == 'tag'
        run: ls "dist/resumebench-${GITHUB_REF_NAME#v}.tar.gz" "dist/resumegate-${GITHUB_REF_NAME#v}.tar.gz"
      - run: scripts/try_dist.sh
      - uses: actions/upload-artifact@v4
        with:
          name: linux
          path: dist/
          if-no-files-found: error

  macos:
    strategy:
      matrix:
        runner: [macos-15, macos-15-intel]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python -m pip wheel --no-deps --wheel-dir dist ./core
      - run: scripts/try_dist.sh gate
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: dist/
          if-no-files-found: error

  draft:
    if: github.ref_type == 'tag'
    needs: [linux, macos]
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" dist/* --draft --verify-tag --repo "$GITHUB_REPOSITORY"
        env:
          GH_TOKEN: ${{ github.token }}
