#!/usr/bin/env -S tini -s -- bash
# shellcheck shell=bash
# Runs the operator's scripts, and then the command. A subcommand or a flag is meant for landfall.
# tini reaps orphans and signals the server alone, which lets its applies finish. It is named here, and not in the
# Dockerfile, so that a derived image's own entry point gets it by running this one.
set -euo pipefail

# A user id that the image does not know, as on OpenShift, has no home, and no name without which ssh refuses to run.
if [ "${HOME:-/}" = / ]; then
  export HOME=/home/atlantis
fi
if ! getent passwd "$UID" >/dev/null && [ -w /etc/passwd ]; then
  echo "${USER_NAME:-default}:x:$UID:$(id -g)::$HOME:/usr/sbin/nologin" >>/etc/passwd
fi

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
