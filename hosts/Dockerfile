# Adds a server to an image that has python3: NEEDS is postgresql or openssh-server.
ARG BASE=python:3.12-slim
FROM ${BASE}
ARG NEEDS
RUN set -e; \
    case "$NEEDS" in \
        postgresql) program='/usr/lib/postgresql/*/bin/initdb' ;; \
        openssh-server) program=/usr/sbin/sshd ;; \
    esac; \
    if ! ls $program >/dev/null 2>&1; then \
        apt-get -qq update; \
        DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends "$NEEDS"; \
        rm -rf /var/lib/apt/lists/* /etc/ssh/ssh_host_*; \
    fi; \
    mkdir -p /opt; \
    ln -s "$(dirname "$(ls $program | tail -n 1)")" "/opt/$NEEDS"
