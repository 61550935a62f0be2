#!/bin/sh
# Tells an agent about its unread mail when its session starts.

exec "$(dirname -- "$0")/@NAME@.sh" hook start "$@"
