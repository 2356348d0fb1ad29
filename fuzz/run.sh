# shellcheck shell=bash
# Builds and runs the fuzz targets. Sourced by tests/run, after tests/servers.sh.

fuzz_targets=(xid sql undo store)

# The workspace forbids unsafe code, so a sanitizer would only cost time, and a nightly compiler.
cargo_fuzz() {
  "${cache:?}/cargo-fuzz/bin/cargo-fuzz" "$1" --sanitizer none --codegen-units 16 --features "$2" "${@:2}"
}

# fuzz_one SECONDS TARGET: the limit on data turns a huge allocation into a crash, even one that is never touched.
fuzz_one() (
  ulimit -d $((2 << 20))
  # The store flushes its files.
  if [[ -w /dev/shm ]]; then export TMPDIR=/dev/shm; fi
  cargo_fuzz run "$2" -- -max_total_time="$1" -max_len=4096 -timeout=30 2>&1
)

# fuzz [SECONDS] [TARGET...]
fuzz() {
  local seconds=60 passed=0 failed=0 target log
  if [[ ${1:-} =~ ^[0-9]+$ ]]; then
    seconds=$((10#$1))
    shift
  fi
  ((seconds > 0)) || die "SECONDS must be at least 1"
  (($#)) || set -- "${fuzz_targets[@]}"
  for target; do
    [[ " ${fuzz_targets[*]} " == *" $target "* ]] || die "$target is not one of the targets: ${fuzz_targets[*]}"
  done
  need c++ "libFuzzer needs a C++ compiler, such as Debian's build-essential."
  install_program cargo-fuzz
  # The libraries are fuzzed in the versions that ship.
  cp Cargo.lock fuzz/Cargo.lock
  mkdir -p fuzz/logs
  for target; do
    log=fuzz/logs/$target.log
    say "Building $target, then fuzzing it for $seconds s. Its log is $log"
    quietly "build the target $target" cargo_fuzz build "$target"
    if fuzz_one "$seconds" "$target" >"$log"; then
      awk -v name="$target" '$2 == "DONE" { print "PASS", name, "(" substr($1, 2), "inputs,", $4, "edges)" }' "$log"
      passed=$((passed + 1))
    else
      grep -aE -A1 'panicked at|ERROR|^error|memory allocation|Test unit written' "$log" || tail "$log"
      echo "FAIL $target"
      failed=$((failed + 1))
    fi
  done
  echo "$passed passed, $failed failed"
  ((failed == 0))
}
