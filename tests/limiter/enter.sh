#!/bin/sh
# Runs a command in a read-only root of its own, as a container runtime would. Needs a new mount namespace.
# Usage: enter.sh ROOT [ro|rw HOST_PATH CONTAINER_PATH]... -- COMMAND...
set -eu
root=$1
shift
mount -t tmpfs -o mode=755 root "$root"
while [ "$1" != -- ]; do
    if [ -d "$2" ]; then
        mkdir -p "$root$3"
    else
        mkdir -p "$(dirname "$root$3")"
        touch "$root$3"
    fi
    mount -o "bind,$1" "$2" "$root$3"
    shift 3
done
shift
mount -o remount,ro "$root"
exec chroot "$root" "$@"
