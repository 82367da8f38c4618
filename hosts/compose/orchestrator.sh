# The orchestrator of docker-compose.yml: installs resumebench from the checkout, and runs it.
set -eu

export PIP_ROOT_USER_ACTION=ignore PIP_DISABLE_PIP_VERSION_CHECK=1
export SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt PIP_CERT=/etc/ssl/certs/ca-certificates.crt
export UV_INDEX_URL="${PIP_INDEX_URL:-}" UV_EXTRA_INDEX_URL="${PIP_EXTRA_INDEX_URL:-}"
[ -n "$UV_INDEX_URL" ] || unset UV_INDEX_URL
[ -n "$UV_EXTRA_INDEX_URL" ] || unset UV_EXTRA_INDEX_URL

echo "Installing resumebench."
work=/root/.cache/compose
rm -rf $work/source
mkdir -p $work/source
tar -C /source -c --exclude=target --exclude=__pycache__ \
    pyproject.toml hatch_build.py README.md LICENSE src analysis hosts orchestrator scenarios core |
    tar -C $work/source -x --no-same-owner
cd $work/source

if python3 -c 'import ctypes; ctypes.CDLL("core/resumegate/_core.abi3.so")' 2>/dev/null; then
    export HATCH_BUILD_NO_HOOKS=1 # the checkout's own build of the gate fits this container
elif ! command -v cc >/dev/null; then
    echo "Compiling the gate; this takes a few minutes."
    apt-get -qq update
    apt-get -qq install --no-install-recommends gcc libc6-dev >/dev/null
fi
[ -x $work/uv/bin/uv ] || python3 -m pip install --quiet --target $work/uv uv
$work/uv/bin/uv venv --quiet --clear --python python3 $work/venv
$work/uv/bin/uv pip install --quiet --python $work/venv --group pins --editable .

rm -f /root/key /root/key.pub
ssh-keygen -q -t ed25519 -N '' -f /root/key
cp /root/key.pub /public-keys/orchestrator
cat /public-keys/*.host >/root/known_hosts
for name in worker-a worker-b; do
    printf '[[host]]\nkind = "ssh"\naddress = "%s"\nuser = "worker"\n' $name
    printf 'key_file = "key"\nknown_hosts = "known_hosts"\n'
done >/root/hosts.toml

cd /
out=results/cross-host-$(date +%Y%m%d-%H%M%S)
# Docker makes a missing results/ as root, and its files should be the user's.
owner=/results
[ "$(stat -c %u $owner)" != 0 ] || owner=/source
trap 'chown -f --reference=$owner /results; chown -fR --reference=$owner $out || true' EXIT
PGPASSWORD=$(cat /password/postgres) $work/venv/bin/resumebench run cross-host \
    --hosts /root/hosts.toml --dsn postgresql://resumebench@postgres/postgres --out "$out"
