{{define "list"}}{{range .}}
      - {{quote .}}{{end}}{{end -}}
# A coding agent: it edits, builds, tests and commits without asking. Losing
# files or uncommitted work waits for a person. `airlock undo` reverses a job.
version: 1
agent: {{quote .Agent}}

sandbox:
  filesystem:
{{- if .Workspace}}
    write: [{{quote .Workspace}}]
{{- else}}
    # Whichever workspace a request names is writable. To tie the agent to one
    # project, replace this with:  write: ["~/project"]
    any_workspace: true
{{- end}}
    # The compilers and interpreters on the worker's PATH are readable.
    toolchains: true
    # A linked worktree or a submodule can commit.
    worktrees: true
    # These stay shut even in a workspace that contains them.
    deny:{{template "list" .Credentials}}
    # Deleting these needs no approval. A bare name matches at any depth, and
    # ./name only at the top, so that src/build is not taken for build output.
    disposable:{{template "list" .Disposable}}
    # Changing these needs two people.
    {{with .More.Protected}}protected:{{template "list" .}}{{else}}# protected: ["migrations", "*.pem"]{{end}}
{{- with .More.Read}}
    # The agent's skills.
    read:{{template "list" .}}
{{- end}}

  # To let the agent install packages and fetch code, replace "none" with:
  #   allow: [pypi.org, files.pythonhosted.org, github.com]
  # That permits reading. A push waits for approval.
  network: none

# rules:
#   - {match: terraform destroy, deny: true, reason: Ask the platform team}
#   - {match: npm publish, tier: critical}

approvals:
  medium: auto
  high: one
  # Working alone? Set this to confirm.
  critical: two
