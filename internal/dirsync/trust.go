package dirsync

import (
	"bytes"
	"cmp"
	"context"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/airlock/airlock/internal/autorun"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/text"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// No gate has seen a session's own files, so a pull must not let a job choose what this machine runs by itself.

const gitSettings = "git settings"

// runsLater says what kind of automatically run file a path is, if any.
func runsLater(p string, e entry) string {
	lower := strings.ToLower(p) // some file systems ignore case
	if kind := cmp.Or(autorun.Kind(p, ""), autorun.Kind(lower, "")); kind != "" {
		return kind
	}
	names := strings.Split(lower, "/")
	at := slices.Index(names, ".git")
	if at < 0 {
		return ""
	}
	within, name := names[at+1:], names[len(names)-1]
	switch {
	case len(within) == 0, e.Kind == pb.KindSymlink, name == "commondir":
		return "it leads git elsewhere"
	case within[0] == "refs", within[0] == "logs": // a branch can have any name
		return ""
	case slices.Contains(within, "hooks") && path.Ext(name) != ".sample", name == "git-rebase-todo":
		return "git hook"
	case name == "config", name == "config.worktree":
		return gitSettings
	}
	return ""
}

// checkTrust refuses the changes to what runs later, unless they bring back what this machine has had, or are plainly harmless.
func (t *transfer) checkTrust(ctx context.Context, changes, local tree) error {
	var had []tree
	for _, p := range changes.paths() {
		e := changes[p]
		if old := local[p]; (!e.exists() || e.isDir()) && (!old.exists() || old.isDir()) {
			continue
		}
		kind := runsLater(p, e)
		if kind == "" {
			continue
		}
		if had == nil {
			files, _ := filepath.Glob(filepath.Join(filepath.Dir(t.baseFile), "*.json")) // what is not found is not trusted
			had = []tree{}
			for _, file := range files {
				base, _ := readBase(file)
				had = append(had, base)
			}
		}
		if e.exists() && slices.ContainsFunc(had, func(base tree) bool { return base[p] == e }) || kind == gitSettings && t.harmless(ctx, p, e) {
			continue
		}
		t.Untrusted = append(t.Untrusted, p+" ("+kind+")")
	}
	if len(t.Untrusted) > 0 {
		return protocol.Refusal(pb.CodeForbidden, "nothing was applied, since the session has changed what runs later on this machine: %s", firstOf(t.Untrusted))
	}
	return nil
}

// harmless reports whether a file of git's settings in the workspace adds none that could start a program.
func (t *transfer) harmless(ctx context.Context, p string, e entry) bool {
	if e.Kind != pb.KindFile {
		return false
	}
	page, err := t.ask(ctx, protocol.VerbRead, &pb.JobRequest{Path: p})
	if err != nil || len(page.Files) != 1 {
		return false
	}
	data := page.Files[0].Data
	if hash, _, _ := protocol.Hash(bytes.NewReader(data)); hash != e.Hash { // reading memory cannot fail
		return false
	}
	var old []byte
	if info, err := t.root.Lstat(text.RawPath(p)); err == nil && info.Mode()&os.ModeType == 0 {
		old, _ = t.root.ReadFile(text.RawPath(p)) // without it, every line is new
	}
	return addsOnlyPlainSettings(string(old), string(data))
}

var (
	gitSection = regexp.MustCompile(`^\[[A-Za-z]+( "[^"\\]*")?\]$`)
	// plainSetting matches a section's header followed by a line that git init, clone, or checkout writes.
	plainSetting = regexp.MustCompile(`^(\[core\](repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks|autocrlf) = \w+` +
		`|\[user\](name|email) = [^\\]*` +
		`|\[branch "[^"]*"\](remote = \w[\w.-]*|merge = refs/[^\\]*)` +
		`|\[remote "[^"]*"\](url = (https?://|git@\w)[^\\]*|fetch = \+?refs/[^\\]*))$`)
)

// addsOnlyPlainSettings is no parser: whatever it cannot be sure of counts as harmful.
func addsOnlyPlainSettings(old, now string) bool {
	settings := func(file string) (lines []string, sure bool) {
		section := ""
		for line := range strings.Lines(file) {
			switch line = strings.Trim(line, " \t\r\n"); {
			case line == "":
			case gitSection.MatchString(line):
				section = line
			case line[0] == '[' || strings.HasSuffix(line, `\`) || strings.ContainsRune(line, '\r'):
				return nil, false
			default:
				lines = append(lines, section+line)
			}
		}
		return lines, true
	}
	had, _ := settings(old)
	lines, sure := settings(now)
	return sure && !slices.ContainsFunc(lines, func(line string) bool { return !plainSetting.MatchString(line) && !slices.Contains(had, line) })
}
