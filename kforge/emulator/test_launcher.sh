#!/bin/sh
# Runs an emulated test in both thread orders, and reports that it was emulated.
program="${RUNFILES_DIR:-$0.runfiles}/"@PROGRAM@
report="${KFORGE_TEST_REPORT:-/dev/null}"
scratch="$(mktemp -d "${TEST_TMPDIR:-${TMPDIR:-/tmp}}/emulator.XXXXXX")" || exit
trap 'rm -rf "$scratch"' EXIT
export KFORGE_EMULATOR_REPORT="$scratch/stopped.json"

echo '{"device": "emulated"}' >"$report"
for order in forward reverse; do
  mkdir "$scratch/$order"
  KFORGE_EMULATOR_ORDER=$order TEST_TMPDIR="$scratch/$order" "$program" "$@"
  code=$?
  # The file decides, not the exit code: the emulator may have stopped a child of the program.
  if [ -s "$KFORGE_EMULATOR_REPORT" ]; then
    cat "$KFORGE_EMULATOR_REPORT" >"$report"
    grep -q '^{"status": "skipped"' "$KFORGE_EMULATOR_REPORT"
    exit
  fi
  if [ $code != 0 ]; then
    echo "error: exit code $code with threads and blocks emulated in $order order" >&2
    [ $order = reverse ] && echo "  it passed in forward order, so a barrier may be missing" >&2
    exit $code
  fi
done
