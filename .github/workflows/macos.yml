# This workflow has never been run.
name: macOS

on: [push, pull_request]

permissions:
  contents: read

jobs:
  test:
    runs-on: macos-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false
      - run: rustup toolchain install stable --profile minimal --component clippy
      - run: cargo clippy --locked --all-targets -- -D warnings
      - name: Say which guards hold
        run: cargo run --locked -- doctor --sandbox strict || true
      - run: cargo test --locked --no-fail-fast
