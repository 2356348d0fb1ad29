# shellcheck shell=bash
# Builds Seata's side of the benchmark. Sourced by bench/run and .ci/run, after tests/servers.sh.

# maven ARGS...: works in the cache, and exports that folder as TUTTI_BENCH_SEATA.
maven() {
  need mvn "Install Java 25 and Maven 3.10."
  export TUTTI_BENCH_SEATA=${cache:?}/seata
  mkdir -p "$TUTTI_BENCH_SEATA"
  quietly "build Seata's driver" flock "$TUTTI_BENCH_SEATA/lock" \
    mvn --batch-mode --quiet --file bench/seata/pom.xml -Doutput="$TUTTI_BENCH_SEATA" "$@"
}

build_seata() {
  say "Fetching Seata, and building its driver"
  maven compile dependency:build-classpath
}

# The compiler fails on any warning.
lint_java() { maven --projects driver compile; }
