# shellcheck shell=bash
# Comes before each of the guests' scripts.

step() { echo "== $* (${SECONDS}s)"; }

# Fails unless the command's output has the text.
expect() {
    local output
    output=$("${@:2}" 2>&1) || true
    [[ $output == *"$1"* ]] || { echo "no '$1' from ${*:2}: ${output:0:2000}" && return 1; }
}

eventually() {
    local end=$((SECONDS + 180))
    while ((SECONDS < end)); do
        "$@" >/dev/null 2>&1 && return
        sleep 2
    done
    "$@"
}
