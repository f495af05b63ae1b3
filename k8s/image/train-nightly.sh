#!/bin/sh
# Usage: train-nightly FLAG...
# One run of the chart's CronJob: trains on a day's data into a folder of that day, and goes on
# from the newest earlier day that succeeded. {day} in a flag becomes the day, as in 2027-01-31.
#
#   NIGHTLY_JOB           The Job's name, which decides the day
#   NIGHTLY_DAYS_AGO      How many days the data lies before the run's scheduled time
#   NIGHTLY_DATA          The data, with {day}
#   NIGHTLY_RUNS          The folder with an output for each day
#   NIGHTLY_WAIT_FOR      A path to wait for, with {day}, or nothing
#   NIGHTLY_WAIT_SECONDS  How long to wait for it
#   NIGHTLY_FIRST_FLAGS   How many of the leading flags are only for a run that starts afresh
set -eu
say() { printf '%s\n' "$1" >&2; } # echo would read backslashes.
# The first process of a container ignores any signal that it has no handler for.
trap 'exit 143' TERM

# The day comes from the Job's name and not the clock, so a driver that starts late, or again after
# midnight, keeps it. A CronJob ends the name with the scheduled time, in minutes since 1970.
day_of_job() {
  case $NIGHTLY_JOB in
    *-????-??-??) date -u +%F -d "${NIGHTLY_JOB#"${NIGHTLY_JOB%????-??-??}"}" ;;
    *-20[0-9][0-9][0-9][0-9][0-9][0-9]) date -u +%F -d "${NIGHTLY_JOB##*-}" ;;
    *-[2-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9])
      date -u +%F -d "@$((${NIGHTLY_JOB##*-} * 60 - NIGHTLY_DAYS_AGO * 86400))" ;;
    *) date -u +%F -d "$NIGHTLY_DAYS_AGO days ago" ;;
  esac
}

with_day() {
  text=$1
  while [ "$text" != "${text#*"{day}"}" ]; do
    text=${text%%"{day}"*}$day${text#*"{day}"}
  done
  printf %s "$text"
}

# podring writes an output's summary.json last, and only if the job has succeeded.
last_good_run() {
  newest=
  for run in "$NIGHTLY_RUNS"/[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]; do
    # shellcheck disable=SC3012  # POSIX has had this comparison since 2024.
    if [ "$run" \< "$output" ] && [ -e "$run/summary.json" ]; then newest=$run; fi
  done
  printf %s "$newest"
}

if ! day=$(day_of_job 2>/dev/null); then
  say "Job $NIGHTLY_JOB ends in no real day; end its name with one, as in -2027-01-31"
  exit 2
fi
output=$NIGHTLY_RUNS/$day
if [ -e "$output/summary.json" ]; then
  say "$day is already trained; to train it again, remove $output"
  exit 0
fi

data=$(with_day "$NIGHTLY_DATA")
awaited=$(with_day "$NIGHTLY_WAIT_FOR")
# In the background, since a shell handles no signal while it waits for the foreground.
wait-for-data "$awaited" "$NIGHTLY_WAIT_SECONDS" &
# podring then fails on the missing path, and leaves a report as any failed run does.
wait $! || data=$awaited

earlier=$(last_good_run)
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
