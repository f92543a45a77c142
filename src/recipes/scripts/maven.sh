#!/bin/sh
# maven.sh OWN INSTALLED POM...: makes OWN a local repository of links into the user's, but for the modules that these
# files describe. `mvn install` puts those in INSTALLED, where no other tree finds them.
own=$1
installed=$2
shift 2

# Makes this part of OWN a real folder, with a link to each entry that the user's has.
open() {
    [ -L "$own/$1" ] && rm "$own/$1"
    mkdir -p "$own/$1"
    find "$own/$1" -maxdepth 1 -type l ! -exec test -e {} \; -delete
    set -- "$own/$1" "$FANOUT_MAVEN_REPOSITORY/$1"/*
    if [ -e "$2" ]; then
        folder=$1
        shift
        ln -s "$@" "$folder/" 2>/dev/null
    fi
}

first() {
    grep -o "<$1>[[:alnum:]][[:alnum:]._-]*<" | sed -n '1s/.*>\(.*\)</\1/p'
}

open .
opened=
for pom; do
    text=$(tr -d ' \t\r\n' <"$pom" | sed 's/<!--/\
/g' | sed '2,$s/.*-->//' | tr -d '\n')
    head=$(printf '%s\n' "$text" | sed -E 's#<parent>.*</parent>##; s#<(dependenc|build>|profiles>|reporting>).*##')
    artifact=$(printf '%s\n' "$head" | first artifactId)
    group=$(printf '%s\n%s\n' "$head" "$text" | first groupId)
    if [ -z "$artifact" ] || [ -z "$group" ]; then
        continue
    fi

    path=.
    for part in $(echo "$group" | tr . ' '); do
        path=$path/$part
        case "$opened " in
        *" $path "*) ;;
        *) open "$path" ;;
        esac
        opened="$opened $path"
    done
    mkdir -p "$installed/$group/$artifact"
    rm -rf "${own:?}/$path/$artifact"
    ln -s "$installed/$group/$artifact" "$own/$path/$artifact"
done
