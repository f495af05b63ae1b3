#!/bin/sh
# Usage: train-nightly FLAG...
# One run of the chart's CronJob: trains on a day's data into a folder of that day, and goes on
# from the newest earlier day that succeeded. {day} in a flag becomes the day, as in 2027-01-31.
#
#   NIGHTLY_JOB           The Job's name, which decides the day
#   NIGHTLY_RELEASE       The release's name, which may begin the Job's
#   NIGHTLY_DAYS_AGO      How many days the data lies before the run's scheduled time
#   NIGHTLY_DATA          The data, with {day}
#   NIGHTLY_RUNS          The folder with an output for each day
#   NIGHTLY_WAIT_FOR      A path to wait for, with {day}, or nothing
#   NIGHTLY_WAIT_SECONDS  How long to wait for it
#   NIGHTLY_FIRST_FLAGS   How many of the leading flags are only for a run that starts afresh
set -euf
IFS='
'
say() { printf '%s\n' "$1" >&2; } # echo would read backslashes.
refuse() {
  say "$1"
  exit 2
}
# The first process of a container ignores any signal that it has no handler for.
trap 'exit 143' TERM

# The day comes from the Job's name and not the clock, so a driver that starts late, or again after
# midnight, keeps it. A CronJob ends the name with the scheduled time, in minutes since 1970.
day_of_job() {
  name=${NIGHTLY_JOB#"$NIGHTLY_RELEASE"-}
  if minutes=$(matches '^nightly-\K(?!20)[2-9]\d{7}$' "$name"); then
    date -u +%F -d "@$((minutes * 60 - NIGHTLY_DAYS_AGO * 86400))"
  elif dates=$(matches '(?<!\d)(\d{4}-\d\d-\d\d|20\d{6})(?!\d)' "$name"); then
    date -u +%F -d "$dates" # It refuses several.
  elif matches '\d[-.]\d|(?<!\d)\d{4,8}(?!\d)' "$name" >/dev/null; then
    return 1 # A date was probably meant.
  else
    date -u +%F -d "$NIGHTLY_DAYS_AGO days ago"
  fi
}

matches() { printf '%s\n' "$2" | grep -oP "$1"; }

with_day() {
  text=$1
  while [ "$text" != "${text#*"{day}"}" ]; do
    text=${text%%"{day}"*}$day${text#*"{day}"}
  done
  printf %s "$text"
}

# The CronJob keeps only its own runs apart, and not those that are made by hand. podring inherits
# the lock, which ends with it.
lock_runs() {
  lock=$NIGHTLY_RUNS/.lock
  # `command` keeps the shell from exiting by itself. NFS locks only a file that is open to write.
  { mkdir -p "$NIGHTLY_RUNS" && command exec 9>>"$lock"; } ||
    refuse "cannot write $lock; let the pods' user write to that folder"
  flock --nonblock 9 && return
  [ $? -eq 1 ] || refuse "cannot lock $lock; mount the claim with file locks enabled"
  say "waiting for another run to end, which holds $lock"
  # In the background, since a shell handles no signal while it waits for the foreground.
  flock 9 &
  wait $!
}

# Unlike `test -e`, this tells a file that is absent from one that cannot be seen.
list() {
  ls -r "$1/" || refuse "cannot read $1, so the last good run is unknown; let the pods' user read it"
}

# Up to and including the day. podring writes summary.json last, and only if the job has succeeded.
last_good_day() {
  names=$(list "$NIGHTLY_RUNS") || exit
  for name in $(matches '^\d{4}-\d\d-\d\d$' "$names"); do
    # shellcheck disable=SC3012  # POSIX has had this comparison since 2024.
    if [ "$name" \> "$day" ]; then continue; fi
    files=$(list "$NIGHTLY_RUNS/$name") || exit
    if matches '^summary\.json$' "$files" >/dev/null; then
      printf %s "$name"
      return
    fi
  done
}

day=$(day_of_job 2>/dev/null) ||
  refuse "the name of Job $NIGHTLY_JOB has no real day; give it one date, as in -2027-01-31"
output=$NIGHTLY_RUNS/$day
lock_runs
last_good=$(last_good_day)
if [ "$last_good" = "$day" ]; then
  say "$day is already trained; to train it again, remove $output"
  exit 0
fi

data=$(with_day "$NIGHTLY_DATA")
awaited=$(with_day "$NIGHTLY_WAIT_FOR")
wait-for-data "$awaited" "$NIGHTLY_WAIT_SECONDS" &
# podring then fails on the missing path, and leaves a report as any failed run does.
wait $! || data=$awaited

earlier=${last_good:+$NIGHTLY_RUNS/$last_good}
if [ -n "$earlier" ]; then
  say "the run for $day goes on from $earlier"
  shift "$NIGHTLY_FIRST_FLAGS"
else
  say "the run for $day starts afresh, as $NIGHTLY_RUNS has no good run before it"
fi

for flag; do
  shift
  case $flag in
    --executor-pod-template=*) set -- "$@" "$flag" ;;
    *) set -- "$@" "$(with_day "$flag")" ;;
  esac
done
# --overwrite discards only what a failed run of this day left from other data or flags.
exec podring train --data="$data" ${earlier:+"--continue-from=$earlier"} --output="$output" \
  --overwrite "$@"
