# shellcheck shell=bash
# Builds Seata's side of the benchmark. Sourced by bench/run and .ci/run, after tests/servers.sh.

# Seata 2.0.0 runs on Java 17. The system's is used if it is that one, and has Maven beside it.
use_java() {
  if command -v mvn >/dev/null && [[ $(javac -version 2>&1) == *"javac 17"* ]]; then return; fi
  install_program java
  export JAVA_HOME=${cache:?}/java/lib/jvm PATH=$cache/java/bin:$PATH
}

# maven ARGS...: works in the cache, and exports that folder as TUTTI_BENCH_SEATA.
maven() {
  use_java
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
