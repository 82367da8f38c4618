#!/bin/sh
# Cuts a folder made by `resumebench scoreboard` down to what is worth committing.
# `resumebench report` makes the rest again.
set -eu
cd "$1"
test -f scoreboard.json
rm -rf report.html ./*/report.html ./*/logs ./*/figures ./*/summary.json ./*/cells.csv
gzip -9 --no-name ./*/history.jsonl
