#!/bin/sh
# The team's mail command: try `./tools/@NAME@.sh --help`. It is the same on every machine, and
# finds this machine's paths in the untracked .relay/config.env.

command=${1-} event=${2-}
remedy="Run pibmo-relay-install in this repository."

fail() {
    problem="tools/@NAME@.sh: $1 $remedy"
    if [ "$command" != hook ]; then
        printf '%s\n' "$problem" >&2
        exit 1
    fi
    # A hook must not fail its agent, nor repeat itself at every tool call.
    case $event in
        start)
            printf '{"systemMessage": "%s", "hookSpecificOutput": ' "$problem"
            printf '{"hookEventName": "SessionStart", "additionalContext": "%s"}}\n' "$problem"
            ;;
        prompt | stop) printf '{"systemMessage": "%s"}\n' "$problem" ;;
    esac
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

# A linked worktree shares the settings in the main one, or else those in the git folder.
if [ ! -f "$root/.relay/config.env" ] && [ -f "$root/.git" ]; then
    IFS= read -r link <"$root/.git"
    absolute "$root" "${link#gitdir: }"
    if [ -f "$path/commondir" ]; then
        IFS= read -r link <"$path/commondir"
        absolute "$path" "$link"
    elif [ ! -d "$path" ]; then
        remedy="If this worktree's repository was moved, run git worktree repair there."
    fi
    root=$path
    # shellcheck disable=SC3013
    if [ "$root" -ef "$root/../.git" ] && [ -f "$root/../.relay/config.env" ]; then
        root=$root/..
    fi
fi

config=$root/.relay/config.env
exported=${RELAY_STORE_DIR-}
if [ -f "$config" ]; then
    export RELAY_CONFIG="$config"
    trap 'trap - EXIT; fail ".relay/config.env is not valid shell."' EXIT
    # Sourced, less the carriage returns and byte order mark that an editor may have added.
    settings=$(LC_ALL=C tr -d '\r' <"$config")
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
case "$command $event" in
    "hook start" | "hook prompt" | "hook stop")
        "$RELAY_BIN" "$@" || fail "pibmo-relay failed with status $?, so mail was not checked."
        ;;
    *) exec "$RELAY_BIN" "$@" ;;
esac
