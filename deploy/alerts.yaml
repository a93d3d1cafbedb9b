# Prometheus alert rules. They expect the scrape job to be named "airlock".
# Each monitor sees every job, so monitors are combined with max.
groups:
  - name: airlock
    rules:
      - alert: AirlockProcessDown
        expr: up{job="airlock"} == 0
        for: 1m
        labels: {severity: page}
        annotations: {summary: "{{ $labels.instance }} does not answer."}
      - alert: AirlockNoMonitor
        expr: absent(airlock_info{role="monitor"})
        for: 1m
        labels: {severity: page}
        annotations: {summary: "No monitor runs, so no job can finish."}
      - alert: AirlockNoProducer
        expr: absent(airlock_info{role="producer"})
        for: 1m
        labels: {severity: page}
        annotations: {summary: "No producer runs, so no request is taken."}
      - alert: AirlockServiceDown
        expr: airlock_service_up == 0
        for: 1m
        labels: {severity: page}
        annotations: {summary: "{{ $labels.instance }} cannot reach {{ $labels.service }}."}
      - alert: AirlockJobsUnserved
        expr: max(airlock_unserved_jobs) > 0
        for: 2m
        labels: {severity: page}
        annotations: {summary: "No worker has the pool and lane that some jobs need. See 'airlock workers'."}
      - alert: AirlockQueueSlow
        expr: max(airlock_oldest_open_job_seconds{status="queued"}) > 900
        for: 5m
        labels: {severity: ticket}
        annotations: {summary: "A job has been queued for over 15 minutes."}
      - alert: AirlockAuditBehind
        expr: max(airlock_audit_backlog_events) > 10000
        for: 5m
        labels: {severity: ticket}
        annotations: {summary: "The audit is {{ $value }} events behind. See the monitors' logs."}
      - alert: AirlockJobsFailing
        expr: >-
          max(sum by (instance) (rate(airlock_jobs_total{status=~"failed|interrupted"}[10m]))
          / sum by (instance) (rate(airlock_jobs_total[10m]))) > 0.05
        for: 10m
        labels: {severity: page}
        annotations: {summary: "Over 5% of jobs fail for Airlock's own reasons."}
      - alert: AirlockDeadLetter
        expr: max(increase(airlock_dead_letters_total[15m])) > 0
        labels: {severity: ticket}
        annotations: {summary: "A job kept killing workers. See 'airlock dead list'."}
      - alert: AirlockCriticalFinding
        expr: max(increase(airlock_findings_total{severity="critical"}[15m])) > 0
        labels: {severity: ticket}
        annotations: {summary: "A job had a critical finding. See the audit's findings."}
      - alert: AirlockReviewOverdue
        expr: max(airlock_oldest_open_job_seconds{status="awaiting_approval"}) > 14400
        labels: {severity: ticket}
        annotations: {summary: "A job has waited over 4 hours for review. See 'airlock pending'."}
      - alert: AirlockAgentPaused
        expr: max(airlock_paused_agents) > 0
        for: 1m
        labels: {severity: ticket}
        annotations: {summary: "The circuit breaker has paused an agent. See 'airlock user list'."}
      - alert: AirlockExfiltration
        expr: max(increase(airlock_exfiltrations_total[15m])) > 0
        labels: {severity: page}
        annotations: {summary: "A job tried to send data out. See 'airlock audit blocked'."}
      - alert: AirlockFailedLogins
        # Each login is checked by one process, so these add up.
        expr: sum(increase(airlock_failed_logins_total[10m])) >= 5
        labels: {severity: ticket}
        annotations: {summary: "Logins keep failing. See 'airlock audit admin'."}
