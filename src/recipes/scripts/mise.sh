#!/bin/sh
# Trusts each of these mise files in the worktree if the user trusts it in the checkout. The records go to a copy of
# the user's, in MISE_STATE_DIR.
command -v mise >/dev/null || exit 0

mkdir -p "$MISE_STATE_DIR"
users=${USERS_MISE_STATE_DIR:-${XDG_STATE_HOME:-$HOME/.local/state}/mise}
for records in trusted-configs ignored-configs; do
    if [ -d "$users/$records" ]; then
        cp -RP "$users/$records" "$MISE_STATE_DIR/"
    fi
done

for file; do
    folder=$(dirname "$file")
    # In a folder of mise's own, a file counts for the project above.
    case /$file in
    */.config/mise/conf.d/*) folder=$folder/../../.. ;;
    */.config/mise/* | */.mise/conf.d/* | */mise/conf.d/*) folder=$folder/../.. ;;
    */.config/mise*.toml | */.mise/* | */mise/config*.toml) folder=$folder/.. ;;
    */config.toml | */config.local.toml) continue ;;
    esac
    (
        cd "$FANOUT_CHECKOUT/$folder" 2>/dev/null || exit 1
        # It would shorten a path in the home folder.
        mise trust --show 2>/dev/null | sed "s|^~/|$HOME/|" | grep -qxF "$(pwd -P): trusted"
    ) && mise trust --quiet "./$file"
done
exit 0
