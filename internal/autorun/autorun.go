// Package autorun knows the files that shells, git, CI, agents and editors run or obey by themselves.
package autorun

import (
	"slices"
	"strings"

	"github.com/airlock/airlock/internal/fspath"
)

// places are found at any depth. A name with a slash matches that path and all below it.
var places = []struct {
	what  string
	names []string
}{
	{"shell start-up file", []string{
		".bashrc", ".bash_profile", ".bash_login", ".bash_logout", ".bash_aliases", ".profile", ".zshrc", ".zshenv", ".zprofile",
		".zlogin", ".zlogout", ".kshrc", ".cshrc", ".tcshrc", ".xprofile", ".xinitrc", ".pam_environment", ".envrc",
		".config/fish/", ".bashrc.d/", ".config/environment.d/", ".config/direnv/",
	}},
	{"git hook", []string{".husky/", ".githooks/", ".pre-commit-config.yaml", "lefthook.yml", ".lefthook.yml"}},
	{"git settings", []string{".gitconfig", ".config/git/config/"}},
	{"CI settings", []string{
		".github/workflows/", ".github/actions/", ".gitea/workflows/", ".forgejo/workflows/", ".gitlab-ci.yml", ".gitlab/ci/", ".circleci/",
		".buildkite/", ".woodpecker/", ".woodpecker.yml", ".travis.yml", ".drone.yml", "Jenkinsfile", "azure-pipelines.yml",
		"bitbucket-pipelines.yml", "cloudbuild.yaml", "appveyor.yml",
	}},
	{"agent settings", []string{
		".claude/settings.json/", ".claude/settings.local.json/", ".claude/hooks/", ".claude/commands/", ".claude/agents/", ".claude/skills/",
		".claude/plugins/", ".claude.json", ".mcp.json", ".codex/config.toml/", ".codex/hooks.json/", ".codex/rules/", ".cursor/mcp.json/",
		".cursor/hooks.json/", ".cursor/rules/", ".cursorrules", ".gemini/settings.json/", ".aider.conf.yml", "opencode.json",
		"opencode.jsonc", ".opencode/plugin/", ".opencode/plugins/", ".opencode/tool/", ".opencode/tools/", ".opencode/package.json/",
		".opencode/agent/", ".opencode/agents/", ".opencode/command/", ".opencode/commands/", ".config/opencode/", ".codex/environments.toml/",
		".github/copilot-instructions.md/", "CLAUDE.md", "CLAUDE.local.md", ".claude/rules/", "AGENTS.md", "AGENTS.override.md", "GEMINI.md",
	}},
	{"editor settings", []string{
		".vscode/tasks.json/", ".vscode/settings.json/", ".vscode/launch.json/", ".vscode/mcp.json/", ".devcontainer/", ".devcontainer.json",
		".vimrc", ".exrc", ".nvim.lua", ".config/nvim/", ".emacs", ".emacs.d/", ".dir-locals.el", ".gdbinit",
	}},
	{"login or service settings", []string{".ssh/", ".config/autostart/", ".config/systemd/", ".local/share/systemd/"}},
}

type place struct{ pattern, what string }

// byName indexes places by their first component.
var byName = func() map[string][]place {
	index := map[string][]place{}
	for _, group := range places {
		for _, name := range group.names {
			first, _, _ := strings.Cut(name, "/")
			index[first] = append(index[first], place{strings.TrimSuffix(name, "/"), group.what})
		}
	}
	return index
}()

// Kind says what kind of automatically run file a path is, if any. A
// link in the place of a parent, such as .claude, counts as what it could hold.
func Kind(p, home string) string {
	for rest := strings.TrimPrefix(p, "/"); rest != ""; {
		name, next, _ := strings.Cut(rest, "/")
		if name == "node_modules" || name == "site-packages" {
			return ""
		}
		for _, known := range byName[name] {
			if fspath.Within(rest, known.pattern) || fspath.Within(known.pattern, rest) {
				return known.what
			}
		}
		if name == ".git" && fspath.Within(next, "hooks") && !strings.HasSuffix(next, ".sample") {
			return "git hook"
		}
		rest = next
	}
	if rest, ok := strings.CutPrefix(p, home); ok && home != "" && (strings.HasPrefix(rest, "/bin/") || strings.HasPrefix(rest, "/.local/bin/")) {
		return "program on the PATH"
	}
	if slices.ContainsFunc([]string{"/etc", "/var/spool/cron", "/usr/local/bin", "/usr/bin"}, func(dir string) bool { return fspath.Within(p, dir) }) {
		return "system file"
	}
	return ""
}
