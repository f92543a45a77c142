#!/bin/sh
# Allows each of these .envrc files in the worktree if the user has allowed the same text in the checkout. They are
# listed in a copy of the user's settings, in DIRENV_CONFIG.
users=${USERS_DIRENV_CONFIG:-${XDG_CONFIG_HOME:-$HOME/.config}/direnv}
mkdir -p "$DIRENV_CONFIG"
for entry in "$users"/*; do
    case $entry in
    */direnv.toml | */config.toml) ;;
    *) [ -e "$entry" ] && ln -sfn "$entry" "$DIRENV_CONFIG/${entry##*/}" ;;
    esac
done

is_allowed() {
    cmp -s "$1" "$FANOUT_CHECKOUT/$1" || return 1
    (cd "$FANOUT_CHECKOUT/$(dirname "$1")" && DIRENV_CONFIG=$users direnv status 2>/dev/null) |
        grep -qxE 'Found RC allowed (0|true)'
}

{
    cat "$users/direnv.toml" "$users/config.toml" 2>/dev/null |
        awk '/^[ \t]*\[[a-z_]+\]/ { skips = /whitelist/ } !skips'
    printf '\n[whitelist]\nexact = [\n'
    for file; do
        if is_allowed "$file"; then
            printf '%s\n' "$PWD/$file" | sed 's/["\\]/\\&/g; s/.*/"&",/'
        fi
    done
    echo ']'
} >"$DIRENV_CONFIG/direnv.toml"
