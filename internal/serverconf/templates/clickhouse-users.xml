<clickhouse>
  <profiles>
    <default/>
{{- if .Embedded}}
    <boot><max_sessions_for_user>1</max_sessions_for_user></boot>
{{- end}}
    <auditor>
      <!-- 2 lets a query set its own time limit; the grants forbid the rest. -->
      <readonly>2</readonly>
      <allow_ddl>0</allow_ddl>
    </auditor>
  </profiles>
  <users>
{{- if .Embedded}}
    <!-- This login can have no password. The boot script holds its one session. -->
    <default>
      <no_password/>
      <networks><ip>127.0.0.1</ip><ip>::1</ip></networks>
      <profile>boot</profile>
      <grants><query>GRANT SYSTEM LISTEN ON *.*</query></grants>
    </default>
{{- else}}
    <default remove="remove"/>
{{- end}}
    <airlock>
      <password_sha256_hex>{{sha256 .Writer}}</password_sha256_hex>
      <networks><ip>::/0</ip></networks>
      <profile>default</profile>
      <grants>
        <query>GRANT ALL ON airlock.*</query>
        <query>GRANT TABLE ENGINE ON *</query>
        <query>GRANT CREATE TEMPORARY TABLE ON *.*</query>
{{- if .Embedded}}
        <!-- So that a restart for a new login can wait for running queries. -->
        <query>GRANT SELECT(user, query_id, query_kind) ON system.processes</query>
{{- else}}
        <!-- For each auditor's own login. -->
        <query>GRANT CREATE USER, DROP USER ON auditor_*</query>
        <query>GRANT SELECT ON airlock.* WITH GRANT OPTION</query>
{{- end}}
      </grants>
    </airlock>
    <auditor>
      <password_sha256_hex>{{sha256 .Reader}}</password_sha256_hex>
      <networks><ip>::/0</ip></networks>
      <profile>auditor</profile>
      <grants><query>GRANT SELECT ON airlock.*</query></grants>
    </auditor>
{{- range $name, $hash := .Auditors}}
    <{{$name}}>
      <password_sha256_hex>{{$hash}}</password_sha256_hex>
      <networks><ip>::/0</ip></networks>
      <profile>auditor</profile>
      <grants><query>GRANT SELECT ON airlock.*</query></grants>
    </{{$name}}>
{{- end}}
  </users>
</clickhouse>
