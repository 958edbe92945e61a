# shellcheck shell=bash
# A recipe's opening comment is its --help.

if [[ ${1:-} == -h || ${1:-} == --help ]]; then
    sed -En '2,/^[^#]/s/^# ?//p' "$0"
    exit 0
fi
