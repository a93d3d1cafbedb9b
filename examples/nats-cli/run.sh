#!/bin/sh
# Runs one command through Airlock with the nats CLI, and prints the result as JSON.
#
#   AIRLOCK_URL=nats://NAME:TOKEN@HOST:PORT ./run.sh 'ls -l'
set -eu
: "${AIRLOCK_URL:?set it to the nats_url that 'airlock user add' prints}" "${1:?give a command}"
name=${AIRLOCK_URL#*://}
name=${name%%:*}

# A body that does not start with { is the command itself. Without
# --no-templates, the CLI would expand any {{ }} in it.
NATS_URL=$AIRLOCK_URL exec nats --inbox-prefix "_INBOX_$name" --timeout 75s \
	request --raw --no-templates -- "airlock.v1.run.$name" "$1"
