rule_files: [../alerts.yaml]
tests:
  - name: a pause that lasts
    interval: 1m
    input_series:
      - {series: 'airlock_paused_agents{instance="a"}', values: 0 0 1 1 1 0}
      - {series: 'airlock_paused_agents{instance="b"}', values: 0 0 1 1 1 0}
    alert_rule_test:
      - {alertname: AirlockAgentPaused, eval_time: 1m}
      - alertname: AirlockAgentPaused
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations: {summary: "The circuit breaker has paused an agent. See 'airlock user list'."}
      - {alertname: AirlockAgentPaused, eval_time: 5m}
  - name: one exfiltration
    interval: 1m
    input_series:
      - {series: 'airlock_exfiltrations_total{instance="a"}', values: 0 0 1x30}
    alert_rule_test:
      - {alertname: AirlockExfiltration, eval_time: 1m}
      - alertname: AirlockExfiltration
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations: {summary: "A job tried to send data out. See 'airlock audit blocked'."}
      - {alertname: AirlockExfiltration, eval_time: 20m}
  - name: one mistyped token, and then guesses that two processes share
    interval: 1m
    input_series:
      - {series: 'airlock_failed_logins_total{instance="a"}', values: 0 1x19 4x5}
      - {series: 'airlock_failed_logins_total{instance="b"}', values: 0 0x19 3x5}
    alert_rule_test:
      - {alertname: AirlockFailedLogins, eval_time: 5m}
      - alertname: AirlockFailedLogins
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations: {summary: "Logins keep failing. See 'airlock audit admin'."}
