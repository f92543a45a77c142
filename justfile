# List the recipes
default:
    @just --list --unsorted

# Run the tests; they need no key and no network
test *args:
    cargo test {{args}}

# Install the real agents, or those named, and test with them behind loopback
test-agents *agents:
    scripts/test-agents {{agents}}

# Test pull requests with the real gh and glab in this folder, against a forge on loopback
test-forges folder:
    scripts/test-forges {{quote(folder)}}

# Install real package managers, hook runners and build tools, and test with them; `quick` leaves out the slow tests
test-projects which="all":
    scripts/test-projects {{which}}

# Run the tests of real tools, Claude Code and Codex again, under the strict sandbox
test-strict which="all":
    FANOUT_TEST_STRICT=1 scripts/test-projects {{which}}
    FANOUT_TEST_STRICT=1 scripts/test-agents claude codex

# Drive `fanout mcp` with the official TypeScript SDK; needs Node.js
test-mcp: _mcp
    cd tests/mcp && node --test dist/sdk.js

# Have the real Claude Code delegate a task, with no network but loopback; needs Linux
test-mcp-claude: _mcp
    cd tests/mcp && unshare --map-root-user --net sh -c 'ip link set lo up && node --test dist/claude.js'

# Replay public recordings of model streams through the parsers; clones that `folder` lacks are fetched; needs PyYAML
replay-streams folder="target/streams":
    mkdir -p target
    python3 scripts/read_streams.py {{quote(folder)}} > target/streams.json
    RECORDED_STREAMS=target/streams.json cargo test --bins -- --ignored --nocapture model::recorded

# Count the tokens that a supervisor reads
bench-mcp: _mcp
    cd tests/mcp && node dist/tokens.js

_mcp:
    cargo build
    cd tests/mcp && npm ci --no-audit --no-fund && npm run lint && npm run build

# Check the format, and run clippy with warnings denied
lint:
    cargo fmt --check
    cargo clippy --locked --all-targets -- -D warnings

# Check the dependencies' licences and sources, and that each is used; needs cargo-deny and cargo-machete
audit:
    cargo deny check licenses sources bans
    cargo machete

# Build a release archive and its checksum for a target that this machine runs, into target/dist/
pack target:
    scripts/pack-release {{quote(target)}} target/dist

# Nothing is linked, so no C is compiled, and the three build scripts that need Apple's SDK are skipped.
# Type-check for macOS from any system, with warnings denied; first run `rustup target add aarch64-apple-darwin`
check-macos:
    CC_aarch64_apple_darwin=true AR_aarch64_apple_darwin=true \
    cargo clippy --locked --all-targets --target aarch64-apple-darwin \
        --config 'target.aarch64-apple-darwin.git2.skipped="yes"' \
        --config 'target.aarch64-apple-darwin.z.skipped="yes"' \
        --config 'target.aarch64-apple-darwin.ring_core_0_17_14_.skipped="yes"' -- -D warnings

# Format the code
fmt:
    cargo fmt

# Rewrite the snapshots and the generated parts of docs/; review the diff afterwards
snapshots:
    INSTA_UPDATE=always cargo test

# Fuzz one parser: scopes, lists, models, agents, frames, journal, texts, hosts or index; it needs a C++ compiler
fuzz target seconds="600":
    cargo rustc --locked --features fuzz -- -Copt-level=1 -Cdebug-assertions=on -Cpasses=sancov-module \
        -Cllvm-args=-sanitizer-coverage-level=3 -Cllvm-args=-sanitizer-coverage-inline-8bit-counters \
        -Cllvm-args=-sanitizer-coverage-pc-table -Cllvm-args=-sanitizer-coverage-trace-compares
    mkdir -p target/fuzz/{{target}}/corpus
    rm -f target/fuzz/{{target}}/fuzzer
    mv "${CARGO_TARGET_DIR:-target}/debug/fanout" target/fuzz/{{target}}/fuzzer
    target/fuzz/{{target}}/fuzzer {{target}} -max_total_time={{seconds}} -timeout=20 -print_final_stats=1 \
        -dict=tests/fuzz/{{target}}.dict -artifact_prefix=target/fuzz/{{target}}/ \
        target/fuzz/{{target}}/corpus tests/fuzz/{{target}}

# Measure fanout's own overhead on a release build, beside worktrunk (Linux; about twenty-five minutes)
bench *name:
    cargo install worktrunk --version '~0.67' --locked --root target/worktrunk
    cargo build --release --locked
    BENCH_FANOUT="$PWD/target/release/fanout" BENCH_WORKTRUNK="$PWD/target/worktrunk/bin/wt" \
        cargo test --test it -- --ignored --nocapture --test-threads 1 bench_speed::{{name}}

# Time the queue's benchmark with no engine, which is the least that it could take (Linux)
bench-least:
    cargo build --release --locked
    scripts/bench-least "${CARGO_TARGET_DIR:-target}/release/fanout"

# Measure what stubbing saves over a 60-step run
bench-context:
    cargo test --test it bench_context -- --ignored --nocapture

# Measure how well scope hints foretell the commits of any repository; it needs no model
measure-hints repository commits="200":
    cargo build --release --locked
    scripts/measure-hints "${CARGO_TARGET_DIR:-target}/release/fanout" {{quote(repository)}} {{commits}}

# Compare the short worker prompt with the usual one on a local model
bench-prompt base_url model:
    cargo build
    scripts/bench-prompt target/debug/fanout {{base_url}} {{model}}

# Replay a repository's commits through fanout and a single agent, judged by their own tests; it spends on your models
[no-cd]
[positional-arguments]
eval *args:
    cd {{quote(justfile_directory())}} && cargo build --locked --target-dir target
    python3 {{quote(justfile_directory() / "scripts/eval/main.py")}} \
        --fanout {{quote(justfile_directory() / "target/debug/fanout")}} "$@"

# Kill the engine, the client or everything at random instants; nothing may be lost or doubled
soak kills="1000" seed="1":
    SOAK_KILLS={{kills}} SOAK_SEED={{seed}} cargo test --test it soak:: -- --nocapture

# Kill and freeze runners, links and the engine, with ssh hosts in network namespaces; needs root on Linux
soak-hosts faults="300" seed="1":
    cargo test --locked --test it --no-run
    SOAK_NAMESPACES=1 SOAK_FAULTS={{faults}} SOAK_SEED={{seed}} unshare --net --mount sh -ec \
        'mount -t tmpfs none /run; ip link set lo up; cargo test --offline --test it hosts::soak -- --nocapture'

# Land batches through a private Slurm of two nodes; needs root on Linux, slurmctld, slurmd, slurm-client and munge
test-slurm:
    scripts/test-slurm

# Have the simulation estimate batches on 1,000 slots
estimate-slots:
    cargo test --release --bins -- --ignored --nocapture a_thousand_slots

# Measure the terminal UI on a release build, beside Claude Code and Codex (Linux and npm; about four minutes)
bench-tui *name:
    cargo build --release --locked
    BENCH_FANOUT="$PWD/target/release/fanout" scripts/test-offline "claude codex" --nocapture --test-threads 1 tui::bench::{{name}}

# Take the pictures in README.md and docs/tui.md from the demo's real screen
screenshot:
    cargo test --test it -- --ignored tui::screenshot

# Draw every view of the terminal UI in three themes, into target/gallery/
gallery:
    cargo test --bins -- --ignored tui::tests::views::gallery
