#!/bin/sh
# Makes the image resumebench-base without a registry, from the packages of this machine's own
# Debian or Ubuntu release. It needs no root and installs nothing: the packages are only unpacked.
set -eu

image=resumebench-base
wanted="base-files base-passwd bash coreutils dash findutils grep libc-bin sed util-linux netbase
    python3 python3-pip openssh-server postgresql"
# Postgres's compiler and Debian's cluster tools would triple the size, and neither is used.
unwanted='^(libllvm|libz3|perl|libperl|libjson-perl|locales|dpkg|debconf|ucf)'

if [ "${1:-}" != --again ] && docker image inspect "$image" >/dev/null 2>&1; then
    exit 0
fi
if ! command -v apt-get >/dev/null; then
    echo "Making $image needs apt-get. Set RESUMEBENCH_IMAGE to an image with python3 instead." >&2
    exit 1
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 1' INT TERM
mkdir -p "$work/debs" "$work/lists/partial" "$work/root"
: >"$work/status"
echo "Making the image $image from this machine's package sources." >&2

apt() {
    apt-get -qq -o Dir::State::status="$work/status" -o Dir::Cache="$work" \
        -o APT::Sandbox::User="$(id -un)" -o Debug::NoLocking=1 "$@"
}

download() {
    # shellcheck disable=SC2086
    names=$(apt "$@" --simulate --no-install-recommends install $wanted |
        awk '$1 == "Inst" { print $2 }' | grep -Ev "$unwanted") &&
        (cd "$work/debs" && apt "$@" download $names)
}

if ! download 2>/dev/null; then # the machine's package lists are missing or old
    rm -f "$work"/debs/*
    apt -o Dir::State::lists="$work/lists" update || true
    download -o Dir::State::lists="$work/lists"
fi

cd "$work/root"
for folder in bin sbin lib lib64; do
    mkdir -p "usr/$folder"
    ln -s "usr/$folder" "$folder"
done
for deb in ../debs/*.deb; do
    dpkg-deb --fsys-tarfile "$deb" | tar -x --keep-directory-symlink
done
rm -rf usr/share/doc usr/share/man usr/share/info usr/share/locale usr/lib/postgresql/*/lib/bitcode \
    usr/lib/postgresql/*/lib/llvmjit*

# What the packages' own installation scripts would have done.
sed 's/:\*:/:x:/' usr/share/base-passwd/passwd.master >etc/passwd
cp usr/share/base-passwd/group.master etc/group
echo 'sshd:x:100:65534::/run/sshd:/usr/sbin/nologin' >>etc/passwd
mkdir -p etc/ssl/certs
cp /etc/ssl/certs/ca-certificates.crt etc/ssl/certs/
ln -sf /etc/ssl/certs/ca-certificates.crt usr/lib/ssl/cert.pem
chmod -R a+rX .
chmod 1777 tmp var/tmp

mkdir ../context
tar -c --owner=0 --group=0 -f ../context/root.tar .
cat >../context/Dockerfile <<'END'
FROM scratch
ADD root.tar /
RUN ldconfig && python3 -m compileall -qq -j0 /usr/lib/python3.*
END
docker build --quiet --force-rm --tag "$image" ../context >/dev/null
