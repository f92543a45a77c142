#!/bin/sh
# Stands in for an agent. Each start plays the next stream of the folder that holds this file:
#   > TEXT     wait for a line that holds TEXT
#   < LINE     print LINE, with @CWD@, @HOOK@ and @UUID@ filled in
#   $ COMMAND  do what the agent's tools did
# It keeps its arguments, its environment and all that it is sent in the file `heard`.
tape=$(dirname "$0")
name=$(basename "$0")
n=1
while ! mkdir "$tape/$name.$n.played" 2>/dev/null; do
  n=$((n + 1))
  [ -e "$tape/$name.$n" ] || { echo "no stream is left to play" >&2; exit 1; }
done
{ printf 'started: %s\n' "$*"; env; } >>"$tape/heard"
hook=$(printf '%s\n' "$*" | sed -n 's/.*,command="\([^"]*\)".*/\1/p')
uuid=

hear() {
  IFS= read -r heard || exit 0
  printf '%s\n' "$heard" >>"$tape/heard"
  case $heard in *'"uuid":"'*) uuid=${heard#*'"uuid":"'} && uuid=${uuid%%'"'*} ;; esac
}

while IFS= read -r line <&4; do
  rest=${line#??}
  case $line in
    '> '*) until hear && case $heard in *"$rest"*) ;; *) false ;; esac; do :; done ;;
    '< '*@*) printf '%s\n' "$rest" | sed "s|@CWD@|$PWD|g; s|@HOOK@|$hook|g; s|@UUID@|$uuid|g" ;;
    '< '*) printf '%s\n' "$rest" ;;
    '$ '*) eval "$rest" ;;
  esac
done 4<"$tape/$name.$n"
while hear; do :; done
