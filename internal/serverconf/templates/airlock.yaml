version: 1

nats:
  url: {{quote .NATS.URL}}
  replicas: {{.NATS.Replicas}}
  front_password: {{quote .NATS.FrontPassword}}
  core_password: {{quote .NATS.CorePassword}}
  issuer_seed: {{quote .NATS.IssuerSeed}}
{{- if .NATS.CAFile}}
  ca_file: {{quote .NATS.CAFile}}
{{- end}}

redis:
  url: {{quote .Redis.URL}}

clickhouse:
  url: {{quote .ClickHouse.URL}}
  reader_url: {{quote .ClickHouse.ReaderURL}}
  http_url: {{quote .ClickHouse.HTTPURL}}
  # Without this key the audit cannot be verified: back it up.
  chain_key: {{quote .ClickHouse.ChainKey}}

owner:
  agent_token: {{quote .Owner.AgentToken}}
  reviewer_token: {{quote .Owner.ReviewerToken}}

log:
  format: json
