version: 1
nats:
  url: tls://n1:4222,tls://n2:4222,tls://n3:4222
  replicas: 3
  ca_file: tls/ca.pem
redis:
  url: rediss://default:example@db:6379
worker:
  pool: builds
  memory_budget: 1.5GiB
prices:
  cpu_second: 0.00002
retention:
  audit: 90d
