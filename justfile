# List the recipes
default:
    @just --list --unsorted

# Run the tests; they need no key and no network
test *args:
    cargo test {{args}}

# Check the format, and run clippy with warnings denied
lint:
    cargo fmt --check
    cargo clippy --locked --all-targets -- -D warnings

# Format the code
fmt:
    cargo fmt

# Rewrite the snapshots and the generated parts of docs/; review the diff afterwards
snapshots:
    INSTA_UPDATE=always cargo test
