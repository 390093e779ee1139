# shellcheck shell=sh
# Sleeps until the server has died, and then stands in for it. keeper.rs has the rest.
#
# Standard input carries the server's orders, and ends with it. Descriptors 1 and 2 are the reading ends of the step's output.
order=$1 step=$2 rounds=$3
trap '' HUP INT TERM
exec 3<&1 4<&2 >/dev/null 2>&1
while read -r line; do order=$line; done

# The next server waits for what has the marker, and must not wait for these.
unset LANDFALL_RUN
# Opened anew, since the server's own ends do not block.
cat /dev/fd/3 &
cat /dev/fd/4 &
[ "$order" = drain ] && exit

signalled=
while :; do
  terraforms='' others=''
  for stat in /proc/[0-9]*/stat; do
    read -r pid name state _ _ session _ <"$stat" || continue
    [ "$session" = "$step" ] || continue
    case $state$name in
      Z*) ;;
      ?"(terraform-provi)") others="$others $pid" ;;
      ?"(terraform"* | ?"(tofu"*) terraforms="$terraforms $pid" ;;
      *) others="$others $pid" ;;
    esac
  done
  [ -z "$terraforms$others" ] && exit
  if [ "$rounds" = 0 ]; then
    # shellcheck disable=SC2086
    kill -s KILL $terraforms $others
    exit
  fi

  # One signal each, and the others' only when Terraform is gone: it needs its providers, and whoever reads its output.
  for pid in ${terraforms:-$others}; do
    case "$signalled " in *" $pid "*) continue ;; esac
    signalled="$signalled $pid"
    if [ -z "$terraforms" ]; then
      kill -s TERM "$pid"
      kill -s CONT "$pid"
    elif [ "$order" = interrupt ]; then
      kill -s INT "$pid"
    fi
  done
  if [ "$rounds" != never ]; then
    rounds=$((rounds - 1))
  elif [ -z "$terraforms" ]; then
    exit
  fi
  sleep 0.2
done
