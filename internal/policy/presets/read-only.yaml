# A read-only agent: it searches and reads. It can write only to a private /tmp
# and home directory, and has no network.
version: 1
agent: {{quote .Agent}}
{{- if .Workspace}}
workspace: {{quote .Workspace}}
{{- end}}

sandbox:
  filesystem:
{{- if .Workspace}}
    read: [{{quote .Workspace}}]
{{- else}}
    # List what the agent may read, such as "~/project".
    read: []
{{- end}}
    # git log works in a linked worktree or a submodule.
    worktrees: true
    # These stay shut even in a directory that is listed above.
    deny:
{{- range .Credentials}}
      - {{quote .}}
{{- end}}
  network: none

limits:
  timeout: 2m
