version: 1

nats:
  url: {{quote .NATS.URL}}
{{- if eq .Role "worker"}}
  front_user: {{quote workerLogin}}
  front_password: {{quote .WorkerPassword}}
{{- else}}
  replicas: {{.NATS.Replicas}}
  front_password: {{quote .NATS.FrontPassword}}
  core_password: {{quote .NATS.CorePassword}}
  issuer_seed: {{quote .NATS.IssuerSeed}}
{{- end}}
{{- if .NATS.CAFile}}
  ca_file: {{quote .NATS.CAFile}}
{{- end}}

redis:
  url: {{quote .Redis.URL}}
{{- if eq .Role "" "monitor"}}

clickhouse:
  url: {{quote .ClickHouse.URL}}
  reader_url: {{quote .ClickHouse.ReaderURL}}
  http_url: {{quote .ClickHouse.HTTPURL}}
  # Without this key the audit cannot be verified: back it up.
  chain_key: {{quote .ClickHouse.ChainKey}}
{{- end}}
{{- if ne .Role "worker"}}

# Producers and monitors check the owner's logins against these.
owner:
  agent_token: {{quote .Owner.AgentToken}}
  reviewer_token: {{quote .Owner.ReviewerToken}}
{{- end}}

log:
  format: json
