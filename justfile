# List the recipes.
default:
    @just --list

# Run a host from source.
run *flags:
    go run ./cmd/bulkhead serve {{flags}}

# Run every test.
test:
    go test ./...

# Run tests with the race detector. Most start a host, and so goroutines.
race *packages="./...":
    go test -race -timeout 20m {{packages}}

# Have the model providers' own SDKs judge our requests. They take minutes to compile, so other runs leave them out.
test-sdk:
    go test -tags sdk ./runtime/internal/model

# Have llama.cpp answer through ngircd. It needs llama-server, and a small instruction model as a GGUF file.
test-llama gguf:
    go test -tags llama -v -count=1 -timeout 30m ./runtime/agent -run LlamaCpp -args -gguf {{quote(absolute_path(gguf))}}

# Test the benchmark, which is a module of its own so that the root does not depend on Extism.
test-bench:
    cd cmd/bench && go mod tidy -diff && go test ./...

# Run every linter. The panel's need `npm install --prefix .ci` first.
lint:
    #!/usr/bin/env bash
    set -euo pipefail
    unformatted=$(git ls-files -z '*.go' | xargs -0 gofmt -l)
    [ -z "$unformatted" ] || { echo "not formatted: $unformatted"; exit 1; }
    # golangci-lint vets all else. Here vet is given files, since the guests' tests run on the host and do not build as Wasm.
    guests=$(for manifest in guests/*/connector.json; do echo "./${manifest%/*}"; done)
    files='{{{{if and .Module .Module.Main}}{{{{.Dir}} {{{{join .GoFiles " "}}{{{{end}}'
    GOOS=wasip1 GOARCH=wasm go list -deps -f "$files" $guests | while read -r dir names; do
        (cd "$dir" && GOOS=wasip1 GOARCH=wasm go vet $names)
    done
    # Cached findings name their files by absolute path. Read from another checkout, they lose their nolint comments.
    export GOLANGCI_LINT_CACHE={{quote(cache_directory() / "bulkhead-lint" / sha256(justfile_directory()))}}
    golangci-lint run --build-tags sdk,llama ./...
    (cd cmd/bench && golangci-lint run ./...)
    npm run --silent --prefix .ci lint
    npm run --silent --prefix .ci types

# Measure speed. `just bench -write` updates docs/performance.md; -help lists the rest.
bench *flags:
    cd cmd/bench && go run . {{flags}}

# Send 100,000 messages through three replicas while things break, and check the history.
chaos seed="1":
    go test ./runtime/testsupport/chaos -v -count=1 -timeout 40m -args -messages 100000 -rounds 5 -timed -seed {{seed}}

# Fuzz each parser of outside input.
fuzz time="5m":
    go test ./runtime/internal/trust/manifest -run '^$' -fuzz FuzzManifest -fuzztime {{time}} -fuzzminimizetime 1s
    go test ./abi -run '^$' -fuzz FuzzEnvelope -fuzztime {{time}} -fuzzminimizetime 1s
    go test ./runtime/internal/trust/meter -run '^$' -fuzz FuzzRewrite -fuzztime {{time}} -fuzzminimizetime 1s
    go test ./guests/irc -run '^$' -fuzz FuzzLine -fuzztime {{time}} -fuzzminimizetime 1s

# Build release binaries, with the connectors inside, into dist/.
dist version=`git describe --tags --always`:
    #!/usr/bin/env bash
    set -euo pipefail
    rm -rf dist runtime/connector/pack/built
    mkdir -p dist runtime/connector/pack/built
    trap 'rm -rf runtime/connector/pack/built' EXIT
    for manifest in guests/*/connector.json; do
        dir=$(dirname "$manifest")
        go run ./cmd/bulkhead connector build "$dir" -o "runtime/connector/pack/built/$(basename "$dir").wasm"
    done
    for target in ${TARGETS:-linux/amd64 linux/arm64 darwin/amd64 darwin/arm64}; do
        CGO_ENABLED=0 GOOS=${target%/*} GOARCH=${target#*/} go build -trimpath -tags dist \
            -ldflags '-s -w -X main.version={{version}}' -o "dist/bulkhead-${target/\//-}" ./cmd/bulkhead
    done
    (cd dist && shasum -a 256 bulkhead-* > SHA256SUMS)
