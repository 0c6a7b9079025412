#!/usr/bin/env bash
# `tests/fuzz.sh elf|ext4|packets|tee [SECONDS]` runs a parser's fuzz target under libFuzzer, which
# needs a C++ compiler. The corpus, the log and any input that fails are kept in target/fuzz.
set -euo pipefail
cd "$(dirname "$0")/.."

case "${1-}" in
elf) tests=(--package mortise-linux --lib) ;;
ext4) tests=(--package mortise-ext4 --test ext4) ;;
packets) tests=(--package mortise-net --test net) ;;
tee) tests=(--package mortise-tee --test protocol) ;;
*) echo "usage: $0 elf|ext4|packets|tee [SECONDS]" >&2; exit 2 ;;
esac

export MORTISE_CORPUS="$PWD/target/fuzz/$1"
export RUSTFLAGS="--cfg fuzzing -Copt-level=1 -Cdebug-assertions -Cpasses=sancov-module"
for option in level=4 inline-8bit-counters pc-table trace-compares; do
    RUSTFLAGS+=" -Cllvm-args=-sanitizer-coverage-$option"
done
# Naming a target keeps the flags from build scripts and macros.
cargo=(cargo test --target host-tuple --target-dir target/fuzz/build "${tests[@]}")
mkdir -p "$MORTISE_CORPUS"
"${cargo[@]}" --no-run

: > "$MORTISE_CORPUS.log"
SECONDS=0
while ((SECONDS < ${2-600})); do
    "${cargo[@]}" -- --nocapture fuzzed_ >> "$MORTISE_CORPUS.log" 2>&1 || {
        tail -n 40 "$MORTISE_CORPUS.log"
        exit 1
    }
done
awk '/^Done/ { inputs += $2 } END { print inputs, "inputs, and no failure" }' "$MORTISE_CORPUS.log"
