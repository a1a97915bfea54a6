#!/usr/bin/env bash
# Two made-up users share this machine with real jobs; then a made-up day is replayed.
set -euo pipefail
cd "$(dirname "$0")"

if [ "$(uname)" = Linux ]; then
  unset EVENHAND_SERVER
  EVENHAND_HOME=$(mktemp -d)
  export EVENHAND_HOME
  trap 'evenhand cancel all 2>/dev/null; evenhand stop; rm -rf "$EVENHAND_HOME"' EXIT

  # Each job takes half of this machine's CPUs, so that two run at a time.
  half=$(python3 -c 'import os; print(len(os.sched_getaffinity(0)) / 2)')
  hold='until [ -e "$EVENHAND_HOME/go" ]; do sleep 0.1; done; sleep 1; echo "job $EVENHAND_JOB_ID ran"'

  echo "== ana queues six jobs, and then ben queues two"
  for user in ana ana ana ana ana ana ben ben; do
    evenhand submit --user "$user" --name demo -c "$half" -- sh -c "$hold" >/dev/null
  done
  evenhand shares

  echo
  echo "== ben's jobs do not wait for all of ana's"
  touch "$EVENHAND_HOME/go"
  evenhand wait all
  evenhand queue --all
  evenhand logs 7
  echo
fi

echo "== A replay of jobs.csv on machines.csv"
evenhand simulate jobs.csv --cluster machines.csv
