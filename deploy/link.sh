#!/bin/sh
# link.sh SOURCE TARGET: ships every database of one datacenter to another.
#
# ESPRESSO_URL and ESPRESSO_TOKEN are the source's, TARGET_URLS and TARGET_TOKEN the target's.
# The link gets a token that can do nothing else, so the source never stores the target's secret.
# Running this again replaces that token, and the link goes on from where it was.
set -eu

at_target() {
    ESPRESSO_URL=$TARGET_URLS ESPRESSO_TOKEN=$TARGET_TOKEN espresso "$@"
}

tokens=$(at_target token list)
if echo "$tokens" | grep -q "^from-$1 "; then
    at_target token revoke "from-$1"
fi
token=$(at_target token create "from-$1" --database '*' --role link)
ESPRESSO_LINK_TOKEN=$token espresso link create "$2" --to "$TARGET_URLS" --database '*'
