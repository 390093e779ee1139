#!/usr/bin/env bash
# Runs the operator's scripts, and then the command. A subcommand or a flag is meant for landfall.
set -euo pipefail

mapfile -d '' scripts < <(
  find -L "${LANDFALL_ENTRYPOINT_DIR:-/docker-entrypoint.d}" -name '..*' -prune -o -type f -name '*.sh' -print0 |
    sort --zero-terminated --version-sort
)
for script in "${scripts[@]}"; do
  if [ -x "$script" ]; then
    echo "Running $script" >&2
    "$script"
  else
    echo "Skipping $script, which is not executable" >&2
  fi
done

if [[ ${1:--} == -* || $1 == help ]] || landfall help "$1" &>/dev/null; then
  set -- landfall "$@"
fi
exec "$@"
