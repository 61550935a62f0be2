#!/bin/sh
# The team's mail command: try `./tools/@NAME@.sh --help`. It is the same on every machine, and
# finds this machine's paths in the untracked .relay/config.env.

command=${1-} event=${2-}

fail() {
    problem="tools/@NAME@.sh: $1 Run pibmo-relay-install in this repository."
    if [ "$command" != hook ]; then
        printf '%s\n' "$problem" >&2
        exit 1
    fi
    # A hook must not fail its agent, so it says this once, at the start of a session.
    if [ "$event" = start ]; then
        printf '{"systemMessage": "%s", "hookSpecificOutput": ' "$problem"
        printf '{"hookEventName": "SessionStart", "additionalContext": "%s"}}\n' "$problem"
    fi
    exit 0
}

absolute() {
    case $2 in
        /*) path=$2 ;;
        *) path=$1/$2 ;;
    esac
}

absolute "$PWD" "$0"
while [ -L "$path" ]; do
    absolute "${path%/*}" "$(readlink "$path")"
done
root=${path%/*}/..

# A linked worktree shares the main one's settings.
if [ ! -f "$root/.relay/config.env" ] && [ -f "$root/.git" ]; then
    IFS= read -r link <"$root/.git"
    absolute "$root" "${link#gitdir: }"
    root=$path/../../..
fi

exported=${RELAY_STORE_DIR-}
if [ -f "$root/.relay/config.env" ]; then
    trap 'trap - EXIT; fail ".relay/config.env is not valid shell."' EXIT
    # Sourced, less the carriage returns and byte order mark that an editor may have added.
    settings=$(LC_ALL=C tr -d '\r' <"$root/.relay/config.env")
    set -e
    eval "${settings#"$(printf '\357\273\277')"}"
    set +e
    trap - EXIT
fi
if [ -n "$exported" ]; then
    RELAY_STORE_DIR=$exported
elif [ -n "${RELAY_STORE_DIR-}" ]; then
    absolute "$root" "$RELAY_STORE_DIR"
    RELAY_STORE_DIR=$path
else
    fail "No store is set here: neither .relay/config.env nor the environment has RELAY_STORE_DIR."
fi
if [ ! -f "${RELAY_BIN-}" ] || [ ! -x "$RELAY_BIN" ]; then
    RELAY_BIN=$(command -v pibmo-relay) || fail "pibmo-relay is neither at RELAY_BIN nor on PATH."
fi

export RELAY_STORE_DIR RELAY_COMMAND=./tools/@NAME@.sh
exec "$RELAY_BIN" "$@"
