#!/bin/sh
# Usage: wait-for-data PATH SECONDS [COMMAND...]
# Runs COMMAND once PATH exists, or exits with 2 after SECONDS. An empty PATH is not waited for.
set -eu
say() { printf '%s\n' "$1" >&2; } # echo would read backslashes.
# The first process of a container ignores any signal that it has no handler for.
trap 'exit 143' TERM

path=$1 seconds=$2
shift 2
if [ -n "$path" ] && [ ! -e "$path" ]; then
  say "waiting up to $seconds s for $path"
  waited=0
  until [ -e "$path" ]; do
    if [ "$waited" -ge "$seconds" ]; then
      say "$path has not arrived after $seconds s; check what writes it, and that pods may read it"
      exit 2
    fi
    sleep 1
    waited=$((waited + 1))
  done
  say "$path has arrived"
fi
exec "$@"
