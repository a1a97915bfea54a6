#!/bin/sh
# Runs a command in a network namespace that has only loopback.
[ "$(id -u)" = 0 ] || as_root=--map-root-user
exec unshare --net $as_root sh -c 'ip link set lo up && exec "$@"' offline "$@"
