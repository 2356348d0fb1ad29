# shellcheck shell=bash
# Installs and runs private database servers. Sourced by tests/run and bench/run.
#
#   start_servers test|bench NAME...     NAME is postgres, postgres15, mysql or mariadb
#
# exports TUTTI_TEST_<NAME>_URL or TUTTI_BENCH_<NAME>_URL, an admin account, for each NAME. They differ
# because test servers do not flush. A server whose variable is already set is left alone. Those started
# here end with the script, however it ends.
#
#   start_servers bank NAME...
#
# is for a caller that kills and restarts its servers. It only sets them up, with flushing and a binary log,
# and exports TUTTI_BANK_<NAME>_START: a bash command to which --port=N is to be added. The URL has port 0.

if ((EUID == 0)); then
  # PostgreSQL refuses to run as root, so the servers run as nobody, who cannot read root's home.
  cache=${TUTTI_TEST_CACHE:-/var/cache/tutti}
  as_server_user=(--reuid=nobody --regid="$(id -g nobody)" --clear-groups)
else
  cache=${TUTTI_TEST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/tutti}
  as_server_user=()
fi
declare -A server_pids=()
scratch=

say() { echo "$*" >&2; }

die() {
  say "error: $*"
  exit 1
}

# need COMMAND ADVICE
need() { command -v "$1" >/dev/null || die "$1 is missing. $2"; }

# quietly WHAT COMMAND...: shows the command's output only if it fails.
quietly() {
  local output
  output=$("${@:2}" 2>&1) && return
  say "$output"
  die "could not $1"
}

install_from_conda() {
  local name=$1 package=${*:2}
  need micromamba "It installs $package: see https://mamba.readthedocs.io. Servers of your own need none: see tests/run --help."
  quietly "install $package" micromamba create --yes --root-prefix "$cache/mamba" --prefix "$cache/$name" \
    --override-channels --channel conda-forge "${@:2}"
}

# install_from_apt NAME VARIABLE PACKAGE...: unpacks the packages, and whichever of their dependencies the system
# lacks, into the cache. With its own package lists apt needs no root, and nothing is installed, so no service starts.
install_from_apt() {
  local name=$1 apt=$cache/$1/apt package
  need apt-get "It fetches $name. Without it, set $2 to one of yours."
  mkdir -p "$apt/lists/partial" "$apt/archives/partial"
  local options=(-o "Dir::State::Lists=$apt/lists" -o "Dir::Cache=$apt" -o Debug::NoLocking=1)
  quietly "fetch the package lists" apt-get "${options[@]}" update
  quietly "download $name" apt-get "${options[@]}" install --yes --download-only --reinstall \
    --no-install-recommends "${@:3}"
  for package in "$apt"/archives/*.deb; do dpkg -x "$package" "$cache/$name"; done
  rm -rf "$apt"
  ln -s usr/bin "$cache/$name/bin"
}

# install_program NAME: puts a server, promtool, cargo-fuzz or any conda-forge package, in $cache/NAME unless it is there.
install_program() (
  local name=$1
  umask 022
  mkdir -p "$cache"
  exec 9>"$cache/lock"
  flock 9
  [[ -e $cache/$name/.complete ]] && return
  say "Installing $name in $cache/$name"
  rm -rf "${cache:?}/$name"
  case $name in
    postgres) install_from_conda "$name" postgresql=18 ;;
    postgres15) install_from_conda "$name" postgresql=15 ;;
    mysql) install_from_conda "$name" mysql-server=8.4 ;;
    mariadb) install_from_apt "$name" TUTTI_TEST_MARIADB_URL mariadb-server-core mariadb-client-core ;;
    promtool) install_from_apt "$name" TUTTI_TEST_PROMTOOL prometheus ;;
    cargo-fuzz) quietly "install $name" cargo install --debug --locked --root "$cache/$name" "$name@0.13.2" ;;
    *) install_from_conda "$name" "$name" ;;
  esac
  touch "$cache/$name/.complete"
)

# prepare NAME COMMAND...: makes a server's data folder.
prepare() { quietly "set up $1" env -C "$scratch" setpriv "${as_server_user[@]}" "${@:2}"; }

# The signal that ends a server at once. Its data is thrown away, but PostgreSQL has children to end.
stop_signal() { if [[ $1 == postgres* ]]; then echo QUIT; else echo KILL; fi; }

# launch NAME READY-TEXT COMMAND...: runs the command with --port=N, and sets $port. A taken port is retried.
launch() {
  local name=$1 ready=$2 log=$scratch/$1.log deadline=$((SECONDS + 120))
  local command=(env -C "$scratch" setpriv "${as_server_user[@]}" --pdeathsig "$(stop_signal "$name")" "${@:3}")
  if [[ $purpose == bank ]]; then
    port=0
    export "TUTTI_BANK_${name^^}_START=exec ${command[*]@Q}"
    return
  fi
  while ((SECONDS < deadline)); do
    port=$((20000 + RANDOM % 12000)) # below the range of outgoing connections
    : >"$log"
    "${command[@]}" --port="$port" </dev/null >>"$log" 2>&1 &
    server_pids[$name]=$!
    while kill -0 "${server_pids[$name]}" 2>/dev/null && ((SECONDS < deadline)); do
      grep -q "$ready" "$log" && return
      sleep 0.1
    done
    grep -q 'Address already in use' "$log" || break
  done
  tail -n 20 "$log" >&2
  die "$name did not start"
}

start_postgres() {
  local name=$1 purpose=$2 bin=$cache/$1/bin data=$scratch/$2-$1
  local settings=(--listen_addresses=127.0.0.1 --unix_socket_directories= --max_connections=500 --max_prepared_transactions=200)
  [[ $purpose == test ]] && settings+=(--fsync=off --full_page_writes=off)
  prepare "$name" "$bin/initdb" --pgdata="$data" --username=admin --pwfile="$scratch/password" --auth=password \
    --encoding=UTF8 --locale=C.UTF-8 --no-sync
  launch "$name" 'ready to accept connections' "$bin/postgres" -D "$data" "${settings[@]}"
  url=postgres://admin:$password@127.0.0.1:$port/postgres
}

start_mysql_family() {
  local name=$1 purpose=$2 home=$cache/$1 data=$scratch/$2-$1 server
  local settings=(--datadir="$data" --socket="$data/socket" --tmpdir="$data" --bind-address=127.0.0.1
    --skip-name-resolve --max-connections=500 --init-file="$scratch/admin.sql")
  [[ $purpose == test ]] && settings+=(--innodb-flush-log-at-trx-commit=0)
  if [[ $name == mysql ]]; then
    server=("$home/bin/mysqld" --no-defaults --basedir="$home")
    prepare "$name" "${server[@]}" --initialize-insecure --datadir="$data"
    settings+=(--mysqlx=OFF)
    if [[ $purpose == test ]]; then
      # With a binary log, an ordinary account needs this trust to create triggers.
      settings+=(--sync-binlog=0 --log-bin-trust-function-creators=ON)
    elif [[ $purpose == bench ]]; then
      settings+=(--skip-log-bin)
    fi
  else
    local libraries=("$home"/{usr/,}lib/*-linux-gnu)
    local with_libraries=(env "LD_LIBRARY_PATH=${libraries[0]}:${libraries[1]}")
    server=("${with_libraries[@]}" "$home/usr/sbin/mariadbd" --no-defaults --basedir="$home/usr")
    prepare "$name" "${with_libraries[@]}" "$home/usr/bin/mariadb-install-db" --no-defaults --basedir="$home/usr" \
      --datadir="$data" --skip-test-db --force
    settings+=(--character-set-server=utf8mb4 --max-allowed-packet=64M) # MySQL's defaults
  fi
  launch "$name" 'ready for connections' "${server[@]}" "${settings[@]}"
  url=mysql://admin:$password@127.0.0.1:$port/mysql
}

make_scratch() {
  need setpriv "It is part of util-linux."
  need flock "It is part of util-linux."
  trap stop_servers EXIT
  scratch=$(mktemp -d -t tutti-servers.XXXXXX)
  password=$(od -An -N12 -tx1 /dev/urandom | tr -d ' \n')
  echo "$password" >"$scratch/password"
  cat >"$scratch/admin.sql" <<SQL
CREATE USER IF NOT EXISTS admin IDENTIFIED BY '$password';
GRANT ALL ON *.* TO admin WITH GRANT OPTION;
DROP USER IF EXISTS root@localhost, root@'127.0.0.1', root@'::1';
SQL
  if ((EUID == 0)); then chown -R nobody "$scratch"; fi
}

start_servers() {
  local purpose=$1 name variable url port
  for name in "${@:2}"; do
    variable=TUTTI_${purpose^^}_${name^^}_URL
    [[ -n ${!variable:-} && $purpose != bank ]] && continue
    [[ -n $scratch ]] || make_scratch
    install_program "$name"
    if [[ $purpose == bank ]]; then say "Setting up $name"; else say "Starting $name"; fi
    case $name in
      postgres*) start_postgres "$name" "$purpose" ;;
      *) start_mysql_family "$name" "$purpose" ;;
    esac
    export "$variable=$url"
  done
}

stop_servers() {
  local name
  for name in "${!server_pids[@]}"; do
    kill -s "$(stop_signal "$name")" "${server_pids[$name]}" || true
    wait "${server_pids[$name]}" || true
  done 2>/dev/null
  rm -rf "$scratch"
}
