# Every key of format 1.
$schema: policy.schema.json
version: 1
agent: release-bot
workspace: ~/src/app
pool: builders
redact_replies: true
rules:
  - {match: terraform destroy, deny: true, reason: Ask the platform team}
  - {regex: 'curl .*\| *sh', tier: critical}
sandbox:
  filesystem:
    read: [/srv/data]
    write: [~/src]
    deny: [~/.ssh, .env]
    protected: [migrations, "*.pem"]
    disposable: [./build, node_modules]
    any_workspace: false
    toolchains: true
    worktrees: true
  network:
    allow:
      - pypi.org
      - "*.example.com:8443"
      - host: api.example.com
        methods: [POST]
        paths: [/v1/**]
        price: 0.01
        credential: {env: API_KEY, header: X-Api-Key, scheme: Key}
      - {host: "[fd00::5]:5432", tcp: true}
    ask:
      - host: git.example.com
        price: 1
        credential: {file: ~/.secrets/git, username: bot}
  shell: true
  subprocess: false
  reuse: false
  trace_opens: true
  syscalls: strict
  isolation: gvisor
limits:
  timeout: 1h30m
  cpu: 90s
  memory: 512MiB
  disk: 1.5GB
  processes: 64
  output: 4096
  spend: 0.5
  daily_spend: 20
  rate: 600/m
  jobs: 2
approvals: {medium: auto, high: two, critical: deny}
