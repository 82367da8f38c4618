#!/bin/sh
# Cuts a folder made by `resumebench paper` down to what is worth committing. `resumebench report`
# makes the rest again.
set -eu
cd "$1"
test -f paper.json
rm -rf report.html ./*/report.html ./*/logs ./*/figures figures/*.png figures/*.pdf tables/*.tex ./*/tables/*.tex
gzip -9 --no-name ./*/history.jsonl
