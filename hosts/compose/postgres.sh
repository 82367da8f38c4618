# The database of docker-compose.yml, behind a password that is made on first start.
set -eu

as_nobody="setpriv --reuid=65534 --regid=65534 --clear-groups"
cd /database
if [ ! -f ready ]; then
    rm -rf data
    chown 65534 .
    python3 -c 'import secrets; print(secrets.token_hex(16))' >/password/postgres
    $as_nobody /opt/postgresql/initdb data --username=resumebench --pwfile=/password/postgres \
        --auth=scram-sha-256 --no-locale --encoding=UTF8 >/dev/null
    echo 'host all all samenet scram-sha-256' >>data/pg_hba.conf
    touch ready
fi

rm -f data/postmaster.pid # left if the container was killed; its process ids start again
exec $as_nobody /opt/postgresql/postgres -D data --listen_addresses='*' --max_connections=800 \
    --unix_socket_directories= --log_checkpoints=off
