#!/usr/bin/env bash
# Runs buildifier, from the folder in $1, on the project's Starlark. Further arguments go to it.
# Its `default` type keeps a short list on one line, and attributes in the author's order.
set -euo pipefail
cd -- "$BUILD_WORKSPACE_DIRECTORY"
git ls-files -z ':(glob)**/BUILD' '*.bzl' '*.star' WORKSPACE '*/WORKSPACE.default' \
  ':!examples/sample' ':!kforge/starter' ':!tests' |
  xargs -0 "$1/bin/buildifier" --type=default --lint=off "${@:2}"
