# Run through ./task, which pins Task and Go and sets TOOLS.
version: "3"

vars:
  # Build tools live in the cache, a directory for each version, and stay out of go.mod.
  BUF: buf-v1.75.0
  GOLANGCI_LINT: golangci-lint-v2.15.0
  PROTOC_GEN_GO: protoc-gen-go-v1.36.12
  TYPESCRIPT: typescript-7.0.2
  # The coding agents that the guards are tested with; docs/agents.md names them too.
  CLAUDE_CODE: 2.1.358
  CODEX: 0.177.3
  OPENCODE: 1.19.5
  AGENTS: agents-{{.CLAUDE_CODE}}-{{.CODEX}}-{{.OPENCODE}}
  # The clients that the HTTP front is tested with; docs/remote.md names the first too.
  E2B: 2.52.0
  OPENAI_AGENTS: 0.18.0
  SDKS: sdks-{{.E2B}}-{{.OPENAI_AGENTS}}
  # The schema that releases are held to.
  SCHEMA: .ci/schema.binpb

tasks:
  default:
    silent: true
    cmd: ./task --list

  build:
    desc: Set up what is missing and leave a working bin/airlock
    run: once
    cmds:
      - task: packages
        vars: {NEED: "gcc:gcc gcc:libc6-dev"}
      - task: build:parts
      - bin/airlock setup

  # Side by side, so that the downloads pass while Go compiles.
  build:parts:
    internal: true
    deps:
      - {task: sh, vars: {CMD: go run ./deploy/internal/fetch}}
      - {task: sh, vars: {CMD: GOGC=300 go build -o bin/airlock ./cmd/airlock}}
      - {task: sh, vars: {CMD: GOGC=300 CGO_ENABLED=0 go build -o bin/airlock-guest ./cmd/airlock-guest}}

  sh:
    internal: true
    cmd: "{{.CMD}}"

  demo:
    desc: Start the real stack, send commands through it and show the outcome
    deps: [build]
    cmd: go run ./loadtest/demo {{.CLI_ARGS}}

  test:
    desc: Set up what is missing and run the tests (./task test -- -run NAME)
    cmds:
      - task: packages
        vars:
          NEED: >-
            gcc:gcc gcc:libc6-dev bwrap:bubblewrap node:nodejs npm:npm git:git git-lfs:git-lfs curl:curl python3:python3
            /usr/lib/python3*/ensurepip:python3-venv ip:iproute2 chromium:chromium strace:strace gdb:gdb javac:default-jdk-headless
            busybox:busybox-static systemd-analyze:systemd docker-compose:docker-compose prometheus:prometheus promtool:prometheus vim:vim
            xxd:xxd ssh-keygen:openssh-client bzip2:bzip2 zstd:zstd
      - task: build
      # Go's test cache cannot see the servers and sandboxes that the tests start.
      - go test -count=1 -timeout=40m ./... {{.CLI_ARGS}}

  test:differential:
    desc: Run real work in plain bash and through Airlock as an ordinary user, and compare
    deps: [build]
    cmds:
      - task: packages
        vars:
          NEED: >-
            git:git git-lfs:git-lfs python3:python3 /usr/lib/python3*/ensurepip:python3-venv node:nodejs npm:npm chromium:chromium openssl:openssl
            make:make g++:g++ gdb:gdb strace:strace pkg-config:pkg-config javac:default-jdk-headless mvn:maven /usr/lib/postgresql/*/bin/initdb:postgresql
      - go test -count=1 -timeout=30m -v ./e2e/differential {{.CLI_ARGS}} -args -all

  test:race:
    desc: Run the concurrent packages' tests, and a part of the end-to-end suite, under the race detector
    deps: [build]
    cmds:
      - >-
        go test -race -count=1 -timeout=20m ./server ./internal/fleet ./internal/joblog ./internal/queue
        ./worker/internal/egress ./worker/internal/gvtrace ./worker/internal/wire
      - go test -race -count=1 -timeout=20m ./e2e -run '{{.PART | splitList " " | join "|"}}'
    vars:
      PART: >-
        RacingReviewers OutputIsLive WatchIsLive RateAndJobsAtOnce IdempotencyKey ChainAppliesInOrder
        BackgroundServer EgressFollows TimeoutEnds HeldWorkSurvives MCPReturnsWhile

  test:agents:
    desc: Run the real Claude Code, Codex, opencode and E2B clients through Airlock, with a scripted model and no network
    cmds:
      - task: packages
        vars: {NEED: "node:nodejs npm:npm git:git curl:curl python3:python3 ip:iproute2 rg:ripgrep busybox:busybox-static"}
      - task: build
      - task: tool:agents
      - task: tool:sdks
      - NODE_PATH="$TOOLS/{{.SDKS}}/node_modules" PATH="$TOOLS/{{.AGENTS}}/bin:$PATH" go test -count=1 -timeout=20m -parallel=3 -tags=agents -exec="'$PWD/integration/loopback-only'" ./integration {{.CLI_ARGS}}

  test:install:
    desc: Install from the archive and with go install, and run each as an ordinary user
    deps: [build, tool:package]
    cmd: go test -count=1 -timeout=30m -tags=install -run=TestInstall ./deploy {{.CLI_ARGS}}

  test:vm:
    desc: Try the release files on stock Debian under QEMU, with systemd and cgroup v2 (./task test:vm -- -suite trixie)
    deps: [build, tool:package]
    cmds:
      - task: packages
        vars: {NEED: "debootstrap:debootstrap mke2fs:e2fsprogs qemu-system-x86_64:qemu-system-x86"}
      - go run ./deploy/internal/vm {{.CLI_ARGS}}

  bench:
    desc: Run the benchmarks beside their peers
    cmds:
      - task: packages
        vars: {NEED: "node:nodejs npm:npm git:git python3:python3 socat:socat rg:ripgrep busybox:busybox-static"}
      - task: build
      - task: tool:sdks
      - NODE_PATH="$TOOLS/{{.SDKS}}/node_modules" go run ./loadtest/bench {{.CLI_ARGS}}

  faults:
    desc: Send 10,000 jobs through a cluster while its parts fail, and check the outcome (./task faults -- -seed 2)
    deps: [build]
    cmds:
      - task: packages
        vars: {NEED: "ip:iproute2"}
      - go run ./loadtest/faults {{.CLI_ARGS}}

  lint:
    desc: Check format, code, the console's types, the macOS build and the wire schema
    deps: [tool:buf, tool:golangci-lint, tool:typescript]
    cmds:
      - 'unformatted=$("$(go env GOROOT)/bin/gofmt" -l .); [ -z "$unformatted" ] || { echo "run gofmt -w on: $unformatted"; exit 1; }'
      - go vet -tags=agents,install,vm ./...
      - '"$TOOLS/{{.GOLANGCI_LINT}}/golangci-lint" run'
      - '"$TOOLS/{{.TYPESCRIPT}}/node_modules/.bin/tsc" --checkJs --noEmit --strict --project monitor/internal/console'
      - GOOS=darwin GOARCH=arm64 CGO_ENABLED=0 go build -o /dev/null ./cmd/airlock
      - '"$TOOLS/{{.BUF}}/buf" lint'
      - '"$TOOLS/{{.BUF}}/buf" breaking --against {{.SCHEMA}}'

  generate:
    desc: Generate Go from the schema, and hold later changes to what it now has
    deps: [tool:buf, tool:protoc-gen-go]
    cmds:
      - '"$TOOLS/{{.BUF}}/buf" breaking --against {{.SCHEMA}}'
      - PATH="$TOOLS/{{.PROTOC_GEN_GO}}:$PATH" "$TOOLS/{{.BUF}}/buf" generate
      - '"$TOOLS/{{.BUF}}/buf" build --exclude-source-info -o {{.SCHEMA}}'

  package:
    desc: Build the release archive and the Debian package in dist/ (./task package -- -version v1.2.3)
    deps: [build, tool:package]
    cmd: go run ./deploy/internal/release {{.CLI_ARGS}}

  tool:package:
    internal: true
    deps: [build] # which may be running apt-get
    cmds:
      - task: packages
        vars: {NEED: "patchelf:patchelf pigz:pigz /usr/bin/bwrap:bubblewrap /usr/bin/redis-check-rdb:redis-tools"}

  tool:agents:
    internal: true
    status: ['test -x "$TOOLS/{{.AGENTS}}/bin/opencode"']
    cmd: |
      npm install --prefix "$TOOLS/{{.AGENTS}}" --ignore-scripts --no-audit --no-fund \
        @anthropic-ai/claude-code-linux-x64@{{.CLAUDE_CODE}} @openai/codex@{{.CODEX}} opencode-linux-x64@{{.OPENCODE}}
      cd "$TOOLS/{{.AGENTS}}"
      mkdir -p bin
      ln -sf ../node_modules/@anthropic-ai/claude-code-linux-x64/claude ../node_modules/.bin/codex ../node_modules/opencode-linux-x64/bin/opencode bin/

  tool:sdks:
    internal: true
    status: ['test -f "$TOOLS/{{.SDKS}}/package-lock.json"']
    cmd: |
      npm install --prefix "$TOOLS/{{.SDKS}}" --ignore-scripts --no-audit --no-fund \
        e2b@{{.E2B}} @openai/agents@{{.OPENAI_AGENTS}} @openai/agents-extensions@{{.OPENAI_AGENTS}} zod@4.6.7

  tool:buf:
    internal: true
    status: ['test -x "$TOOLS/{{.BUF}}/buf"']
    cmd: GOBIN="$TOOLS/{{.BUF}}" go install github.com/bufbuild/buf/cmd/buf@{{trimPrefix "buf-" .BUF}}

  tool:golangci-lint:
    internal: true
    status: ['test -x "$TOOLS/{{.GOLANGCI_LINT}}/golangci-lint"']
    cmd: GOBIN="$TOOLS/{{.GOLANGCI_LINT}}" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@{{trimPrefix "golangci-lint-" .GOLANGCI_LINT}}

  tool:protoc-gen-go:
    internal: true
    status: ['test -x "$TOOLS/{{.PROTOC_GEN_GO}}/protoc-gen-go"']
    cmd: GOBIN="$TOOLS/{{.PROTOC_GEN_GO}}" go install google.golang.org/protobuf/cmd/protoc-gen-go@{{trimPrefix "protoc-gen-go-" .PROTOC_GEN_GO}}

  tool:typescript:
    internal: true
    status: ['test -x "$TOOLS/{{.TYPESCRIPT}}/node_modules/.bin/tsc"']
    cmds:
      - task: packages
        vars: {NEED: "node:nodejs npm:npm"}
      - npm install --prefix "$TOOLS/{{.TYPESCRIPT}}" --ignore-scripts --no-audit --no-fund typescript@{{trimPrefix "typescript-" .TYPESCRIPT}}

  # NEED is a list of PROGRAM:PACKAGE or PATH:PACKAGE.
  packages:
    internal: true
    silent: true
    cmd: |
      missing=
      for pair in {{.NEED}}; do
        probe=${pair%:*}
        PATH="$PATH:/usr/sbin:/sbin" command -v "$probe" >/dev/null || ls -d $probe >/dev/null 2>&1 || missing="$missing ${pair##*:}"
      done
      [ -n "$missing" ] || exit 0
      install="apt-get update; DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends$missing"
      if [ "$(id -u)" != 0 ]; then
        echo "System packages are missing. Run this, then try again:" >&2
        echo "  sudo sh -c '$install'" >&2
        exit 1
      fi
      echo "task: installing$missing" >&2
      sh -c "$install"
