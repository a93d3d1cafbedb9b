package harm

import (
	"slices"
	"strings"

	"github.com/airlock/airlock/internal/record"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func runsLater(f *facts) *pb.Finding {
	var t tally
	for _, c := range f.changes {
		what := ""
		switch {
		case c.has(record.MarkGitHook):
			what = "git hook"
		case c.has(record.MarkGitProgram):
			what = "git settings that name a program"
		case c.Op == pb.OpModified && c.MetadataOnly && c.Mode == c.OldMode, c.Kind == pb.KindDirectory:
		case c.Op == pb.OpDeleted && !c.has(record.MarkKept):
			// The deletion checks have it.
		case !c.has(record.MarkDisposable):
			if what = startsLater(c.Path, f.report.GetHome()); what == "" && c.Op == pb.OpRenamed {
				what = startsLater(c.OldPath, f.report.GetHome())
			}
		}
		if what != "" {
			t.add(f.short(c.Path) + " (" + what + ")")
		}
	}
	return t.finding(pb.TierHigh, "Changes what runs later")
}

// laterPlaces are found at any depth. A name with a slash matches that path and all below it.
var laterPlaces = []struct {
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
		".github/copilot-instructions.md/", "CLAUDE.md", "AGENTS.md", "GEMINI.md",
	}},
	{"editor settings", []string{
		".vscode/tasks.json/", ".vscode/settings.json/", ".vscode/launch.json/", ".vscode/mcp.json/", ".devcontainer/", ".devcontainer.json",
		".vimrc", ".exrc", ".nvim.lua", ".config/nvim/", ".emacs", ".emacs.d/", ".dir-locals.el", ".gdbinit",
	}},
	{"login or service settings", []string{".ssh/", ".config/autostart/", ".config/systemd/", ".local/share/systemd/"}},
}

type laterPlace struct{ pattern, what string }

// laterByName indexes laterPlaces by their first component.
var laterByName = func() map[string][]laterPlace {
	index := map[string][]laterPlace{}
	for _, group := range laterPlaces {
		for _, name := range group.names {
			first, _, _ := strings.Cut(name, "/")
			index[first] = append(index[first], laterPlace{strings.TrimSuffix(name, "/"), group.what})
		}
	}
	return index
}()

// startsLater says what kind of automatically run file a path is, if any. A
// link in the place of a parent, such as .claude, counts as what it could hold.
func startsLater(p, home string) string {
	for rest := strings.TrimPrefix(p, "/"); rest != ""; {
		name, next, _ := strings.Cut(rest, "/")
		if name == "node_modules" || name == "site-packages" {
			return ""
		}
		for _, place := range laterByName[name] {
			if within(rest, place.pattern) || within(place.pattern, rest) {
				return place.what
			}
		}
		if name == ".git" && within(next, "hooks") && !strings.HasSuffix(next, ".sample") {
			return "git hook"
		}
		rest = next
	}
	if rest, ok := strings.CutPrefix(p, home); ok && home != "" && (strings.HasPrefix(rest, "/bin/") || strings.HasPrefix(rest, "/.local/bin/")) {
		return "program on the PATH"
	}
	if slices.ContainsFunc([]string{"/etc", "/var/spool/cron", "/usr/local/bin", "/usr/bin"}, func(dir string) bool { return within(p, dir) }) {
		return "system file"
	}
	return ""
}
