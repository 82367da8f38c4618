# An SSH host of docker-compose.yml. It publishes its host key, and admits the orchestrator's.
set -eu

grep -q '^worker:' /etc/passwd || echo 'worker:*:1000:1000::/home/worker:/bin/sh' >>/etc/passwd
mkdir -p /run/sshd /home/worker
chown 1000 /home/worker
[ -f /etc/host_key ] || ssh-keygen -q -t ed25519 -N '' -f /etc/host_key
name=$(uname -n)
echo "$name $(cat /etc/host_key.pub)" >"/public-keys/$name.host"

exec /usr/sbin/sshd -D -e -f /dev/null -h /etc/host_key -o LogLevel=FATAL \
    -o AuthorizedKeysFile=/public-keys/orchestrator -o AllowUsers=worker \
    -o AuthenticationMethods=publickey -o "SetEnv=PATH=$PATH"
