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
	"sync"

	"github.com/airlock/airlock/internal/autorun"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/text"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// No gate has seen a session's own files, so a pull must not let a job choose what this machine runs by itself.

const gitSettings = "git settings"

// runsLater says what kind of automatically run file a path is by its name, if any.
func runsLater(p string, e entry) string {
	lower := strings.ToLower(p) // some file systems ignore case
	if kind := cmp.Or(autorun.Kind(p, ""), autorun.Kind(lower, "")); kind != "" {
		return kind
	}
	_, within, found := strings.Cut("/"+lower+"/", "/.git/")
	if !found {
		return ""
	}
	return inGitDir(strings.TrimSuffix(within, "/"), e)
}

// inGitDir is runsLater for a path in lower case that is relative to a git directory.
func inGitDir(p string, e entry) string {
	names := strings.Split(p, "/")
	switch name := path.Base(p); {
	case p == "", e.Kind == pb.KindSymlink, name == "commondir", name == ".git":
		return "it leads git elsewhere"
	case (names[0] == "refs" || names[0] == "logs") && !slices.Contains(names, ".git"): // a branch can have any name
		return ""
	case slices.Contains(names, "hooks") && path.Ext(name) != ".sample", name == "git-rebase-todo":
		return "git hook"
	case name == "config", name == "config.worktree":
		return gitSettings
	}
	return ""
}

// checkTrust refuses the changes to what runs later, unless they bring back what was pushed from this machine, or are plainly harmless.
func (t *transfer) checkTrust(ctx context.Context, changes, local, remote tree) error {
	git := t.surveyGit(ctx, changes, remote)
	pushed := sync.OnceValue(t.pushedBases)
	for _, p := range changes.paths() {
		e, old := changes[p], local[p]
		kind := git.runsLater(p, e, old)
		switch {
		case kind != "":
		case e.exists() && !e.isDir(), old.exists() && !old.isDir():
			kind = runsLater(p, e)
		case e.Mode&^old.Mode&0o002 != 0 && (strings.Contains(strings.ToLower("/"+p+"/"), "/.git/") || runsLater(p+"/x", e) != ""):
			kind = "anyone could write there"
		}
		if kind == "" || e.exists() && slices.ContainsFunc(pushed(), func(base tree) bool { return base[p] == e }) || kind == gitSettings && t.harmless(ctx, p, e) {
			continue
		}
		t.Untrusted = append(t.Untrusted, p+" ("+kind+")")
	}
	if len(t.Untrusted) > 0 {
		return protocol.Refusal(pb.CodeForbidden, "nothing was applied, since the session has changed what runs later on this machine: %s", firstOf(t.Untrusted))
	}
	return nil
}

// pushedBases returns the bases of the directories that were pushed to this workspace.
func (t *transfer) pushedBases() (bases []tree) {
	entries, _ := os.ReadDir(filepath.Dir(t.baseFile)) // what cannot be read is not trusted
	for _, entry := range entries {
		if stored, err := readBase(filepath.Join(filepath.Dir(t.baseFile), entry.Name())); err == nil && stored.Pushed {
			bases = append(bases, stored.Files)
		}
	}
	return bases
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

// addsOnlyPlainSettings matches lines and does not parse git's settings, so any line that it cannot be sure of counts as harmful.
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
