# shellcheck shell=bash
# Installs Tutti as a stranger would, and runs the README's quick start. Sourced by tests/run, after servers.sh.
#
# Everything happens in a new folder outside the checkout. Only other people's crates are kept, in the cache.

declare -g cache scratch
install_passed=0 install_failed=0

# check WHAT COMMAND...: gives a verdict, with the command's output if it failed. One failure does not end the run.
check() {
  local status
  # Not in a condition, where the command would go on after an error of its own.
  set +e
  (
    set -e
    "${@:2}"
  ) >"$scratch/check.log" 2>&1
  status=$?
  set -e
  if ((status == 0)); then
    echo "PASS $1"
    ((++install_passed))
  else
    tail -n 40 "$scratch/check.log"
    echo "FAIL $1"
    ((++install_failed))
  fi
}

# block PAGE HEADING LANGUAGE: the first such block under the heading.
block() {
  awk -v heading="## $2" -v fence="\`\`\`$3" '
    inside && /^```/ { exit }
    inside { print; found = 1 }
    /^## / { wanted = $0 == heading }
    wanted && $0 == fence { inside = 1 }
    END { exit !found }' "$scratch/tutti/$1" || die "$1 has no $3 block under \"$2\""
}

quick_start() { block README.md "Quick start" "$1"; }

# What a commit of the working tree would hold, as a repository of its own.
copy_checkout() {
  mkdir "$scratch/tutti"
  git ls-files -z --cached --others --exclude-standard |
    tar --create --null --files-from=- --ignore-failed-read | tar --extract --directory="$scratch/tutti"
  local git=(env GIT_CONFIG_GLOBAL=/dev/null git -C "$scratch/tutti" -c user.name=test -c user.email=test@localhost)
  "${git[@]}" init --quiet --initial-branch=main
  "${git[@]}" add --all
  "${git[@]}" commit --quiet --message=Copy
}

# Cargo takes a package of one name and version never to change, so nothing of an earlier Tutti may stay.
prepare_cargo() {
  local kept=$cache/install settings=${CARGO_HOME:-$HOME/.cargo}/config.toml
  mkdir -p "$kept/home" "$kept/build/debug/build"
  exec 8>"$kept/lock"
  flock 8
  rm -rf "$kept"/home/{config.toml,git} "$kept"/home/registry/*/-* "$kept"/build/package \
    "$kept"/build/debug/build/{tutti-*,shop,orm}
  if [[ -e $settings ]]; then ln -s "$settings" "$kept/home/config.toml"; fi
  export CARGO_HOME=$kept/home CARGO_BUILD_BUILD_DIR=$kept/build CARGO_TARGET_DIR=$scratch/target
  export CARGO_PROFILE_DEV_DEBUG=false CARGO_INCREMENTAL=0
}

# Unpacks the packages into ./packages, by the manual's own commands.
unpack_packages() {
  env -C "$scratch/tutti" cargo package --workspace --locked --no-verify
  mkdir packages
  cp "$CARGO_TARGET_DIR"/package/*.crate packages
  block docs/install.md "From packages" bash | bash -euo pipefail
}

install_tutti() {
  cargo install --debug --locked --root . "$@"
  bin/tutti --version
}

install_from_packages() { install_tutti --path packages/tutti-tc; }

# build_program SED-SCRIPT: the script points the README's dependencies at this route's source.
build_program() {
  cargo new --vcs none transfer
  sed -i '/^\[dependencies\]$/d' transfer/Cargo.toml
  quick_start toml | sed -E "$1" >>transfer/Cargo.toml
  quick_start rust >transfer/src/main.rs
  env -C transfer CARGO_TARGET_DIR="$PWD/target" cargo build
}

# Starts the installed coordinator until this check ends, and exports its URL.
serve() {
  coproc { exec setpriv --pdeathsig KILL bin/tutti serve --listen 127.0.0.1:0 --data-dir "data-$BASHPID"; }
  read -r -t 60 _ _ TUTTI_URL <&"${COPROC[0]}"
  export TUTTI_URL
}

run_program() {
  serve
  quick_start text >expected
  timeout 60 target/debug/transfer >printed
  diff expected printed
}

fetch() { curl --silent --show-error --fail --noproxy '*' --max-time 60 "$TUTTI_URL/${1#/}"; }

fetch_console() {
  local file files
  serve
  fetch / >page
  grep '<title>.*Tutti' page
  files=$(grep -oP '<(script|link)\b[^>]* (src|href)="\K[^"]+' page)
  for file in $files; do fetch "$file" | grep -c .; done
  fetch api/v1/overview | grep '"open_transactions":0'
}

# try_route NAME SED-SCRIPT INSTALL-COMMAND...
try_route() {
  check "$1: tutti installs" "${@:3}"
  check "$1: it serves the console" fetch_console
  check "$1: the README's program builds" build_program "$2"
  check "$1: it prints what the README says" run_program
}

part_packages() {
  check "packages: they are made and unpacked" unpack_packages
  try_route packages 's|^(tutti-[a-z]+) = \{ path = "[^"]*"|\1 = { path = "../packages/\1"|' install_from_packages
}

part_git() {
  local url=file://$scratch/tutti
  try_route git "s|path = \"[^\"]*\"|git = \"$url\"|" install_tutti --git "$url" tutti-tc
}

part_verify() {
  check "verify: cargo package --workspace builds each package alone" \
    env -C "$scratch/tutti" cargo package --workspace --locked
}

# test_installing [PART...]
test_installing() {
  local part parts=("$@")
  (($#)) || parts=(packages git verify)
  for part in "${parts[@]}"; do
    declare -F "part_$part" >/dev/null || die "there is no part $part: name packages, git or verify"
  done
  need git "It makes the repository to install from."
  need curl "It fetches the console."
  make_scratch
  # The settings of a coordinator or a repository of the caller's must not reach these.
  unset "${!TUTTI_@}" "${!GIT_@}"
  copy_checkout
  prepare_cargo
  for part in "${parts[@]}"; do
    cd "$(mktemp -d "$scratch/$part.XXX")" || exit
    "part_$part"
  done
  echo "$install_passed passed, $install_failed failed"
  ((install_failed == 0))
}
