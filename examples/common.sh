# shellcheck shell=bash
# Shared setup, sourced by each `run` script. It changes to a temporary copy of the example's
# directory. On exit, it stops the servers that the script started and deletes the copy.
set -euo pipefail
cd "$(dirname "$0")"

# On Debian, servers are not on a regular user's PATH.
PATH=$PATH:/usr/sbin
export no_proxy=127.0.0.1
if ! command -v seawall >/dev/null; then
  cargo build -p seawall-server --target-dir ../../target
  PATH=$PATH:$PWD/../../target/debug
fi

work_directory=$(mktemp -d)
cp -R . "$work_directory"
cd "$work_directory"
server_pids=()

clean_up() {
  for pid in ${server_pids[@]+"${server_pids[@]}"}; do
    kill "$pid" 2>/dev/null || continue
    wait "$pid" || true
  done
  rm -rf "$work_directory"
}
trap clean_up EXIT

# start_server PATTERN PROGRAM [ARGUMENT...]: starts a server, and waits until its log matches
# PATTERN. Probing the port would be unreliable, because another server may have bound it.
start_server() {
  local ready_pattern=$1 log_file=$2.log deadline=$((SECONDS + 60))
  shift
  "$@" >"$log_file" 2>&1 &
  server_pids=($! ${server_pids[@]+"${server_pids[@]}"})
  until grep -qs "$ready_pattern" "$log_file"; do
    kill -0 $! 2>/dev/null || exit_with_error "$1 exited during startup"
    ((SECONDS < deadline)) || exit_with_error "timed out waiting for '$ready_pattern' in $log_file"
    sleep 0.1
  done
}

# wait_for_output PATTERN COMMAND: repeats COMMAND until its output matches PATTERN.
wait_for_output() {
  local deadline=$((SECONDS + 60))
  until eval "$2" >output && grep -q "$1" output; do
    ((SECONDS < deadline)) || exit_with_error "timed out waiting for '$1' in the output of: $2"
    sleep 0.1
  done
}

# run_step COMMAND [PATTERN]: prints COMMAND and its output. With PATTERN, first repeats COMMAND
# until its output matches.
run_step() {
  echo "\$ $1"
  if (($# > 1)); then wait_for_output "$2" "$1"; else eval "$1" >output; fi
  tr -d '\r' <output | awk 1 # awk adds a missing final newline
}

# If stdin is a terminal, keeps the servers running until the user presses Enter.
wait_for_enter() {
  [[ ! -t 0 ]] || read -r -p "The servers are running in $work_directory. Press Enter to stop them. "
}

exit_with_error() {
  tail -v -n 10 ./*.log >&2
  echo "$1" >&2
  exit 1
}
