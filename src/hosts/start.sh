# shellcheck shell=sh disable=SC2154
# Starts a runner. A host's sh reads this on standard input, in braces so that it reads all before it runs any, and
# after the values of mark, dir, copy, bytes, platform, version and timeout.
say() { printf '\n%s %s\n' "$mark" "$*"; }

# srun passes no environment on.
[ -n "${HOME-}" ] || eval "HOME=~$(id -un)"
export HOME PATH
case $dir in \~/*) dir=$HOME/${dir#\~/} ;; esac
mkdir -p "$dir/bin" || exit

fanout=$dir/bin/$copy
if [ "$(uname -sm)" = "$platform" ] && [ ! -x "$fanout" ]; then
  find "$dir/bin" -name 'fanout-*' \( -mtime +30 -o -name '*.part' -mtime +0 \) -exec rm -f {} +
  part=$fanout.$(uname -n).$$.part
  say send
  head -c "$bytes" >"$part"
  if ! { [ "$(wc -c <"$part")" -eq "$bytes" ] && chmod 700 "$part" && mv -f "$part" "$fanout"; }; then
    rm -f "$part"
    echo "could not copy fanout to $dir/bin" >&2
    exit 1
  fi
fi

# A copy may not run, as where the C library is older.
if "$fanout" --version </dev/null >/dev/null 2>&1; then
  touch -c "$fanout" 2>/dev/null
else
  fanout=fanout
  found=$(fanout --version </dev/null 2>/dev/null)
  if [ "$found" != "fanout $version" ]; then
    say "unfit $(uname -sm):$found"
    exit 1
  fi
fi
exec "$fanout" __runner "$dir" "$timeout"
