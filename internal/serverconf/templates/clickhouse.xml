<clickhouse>
  <send_crash_reports><enabled>false</enabled></send_crash_reports>
  <backups><allowed_path>{{html .BackupDir}}</allowed_path></backups>
{{- if .Embedded}}
  <users_config>users.xml</users_config>
  <mark_cache_size>134217728</mark_cache_size>
  <!-- At its default of 50 ms, this poll is a fifth of an idle stack's CPU. -->
  <memory_worker_period_ms>1000</memory_worker_period_ms>
{{- else}}
  <!-- ClickHouse's packages listen on loopback alone, and the monitors run elsewhere. -->
  <listen_host>::</listen_host>
  <listen_host>0.0.0.0</listen_host>
  <listen_try>1</listen_try>
{{- end}}
</clickhouse>
