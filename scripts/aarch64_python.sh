#!/usr/bin/env bash
# Unpacks Debian's arm64 Python into a folder, and writes FOLDER/python, which runs it under
# qemu-user. It needs no root and installs nothing.
set -euo pipefail
root=$(realpath -m "${1:?Name a folder.}")
qemu=$(command -v qemu-aarch64) || { echo "This needs qemu-aarch64: apt install qemu-user" >&2; exit 1; }
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$root" "$work/lists/partial" "$work/archives/partial"
: >"$work/status"

apt() {
  apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Dir::Cache="$work" \
    -o Dir::State::lists="$work/lists" -o Dir::State::status="$work/status" \
    -o APT::Sandbox::User="$(id -un)" -o Debug::NoLocking=1 "$@"
}
apt update
apt --download-only --no-install-recommends install python3 libstdc++6
for package in "$work"/archives/*.deb; do dpkg-deb --extract "$package" "$root"; done
[ -e "$root/lib" ] || ln -s usr/lib "$root/lib" # since Debian 13, packages have only /usr/lib

# Python takes this script for itself, so the interpreters that it starts are emulated too.
cat >"$root/usr/bin/emulated" <<SCRIPT
#!/bin/bash
exec ${qemu@Q} -L ${root@Q} -0 ${root@Q}/usr/bin/emulated ${root@Q}/usr/bin/python3 "\$@"
SCRIPT
chmod +x "$root/usr/bin/emulated"
ln -sf usr/bin/emulated "$root/python"
