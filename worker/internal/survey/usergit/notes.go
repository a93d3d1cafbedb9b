package usergit

import (
	"bytes"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/airlock/airlock/internal/text"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/reftable"
	"github.com/airlock/airlock/worker/internal/survey/internal/gitread"
)

const (
	unsignedCommit = "the commit is not signed, since the sandbox has no key; sign it outside with `git commit --amend --no-edit -S`"
	unsignedTag    = "the tag is not signed, since the sandbox has no key; sign it outside with `git tag -f -s`"
)

// committing matches the log's messages for a commit that git wrote, as against one that it fetched.
var committing = text.Pattern(`^(commit|cherry-pick|revert|am)\b|^[^:]*\((pick|reword|edit|squash|fixup|continue|merge)\):|: Merge made by`)

// Notes says where a job's commits and tags are not as the user's settings
// would have made them. after is the tree that it left, rooted at "/", and
// shown reports whether it could see a path.
func (s Settings) Notes(host Host, after fs.FS, changes []*pb.Change, shown func(path string) bool) (notes []string) {
	files := gitread.Files{FS: after, Deadline: time.Now().Add(5 * time.Second)}
	fetched := slices.ContainsFunc(changes, func(c *pb.Change) bool { return path.Base(c.Path) == "FETCH_HEAD" })
	for _, c := range changes {
		if len(s.host) == 0 || c.Kind != pb.KindFile || c.Op == pb.OpDeleted || c.Op == pb.OpRenamed {
			continue
		}
		file := text.RawPath(c.Path)
		gitDir, logged := strings.CutSuffix(file, "/logs/HEAD")
		gitDir, tabled := strings.CutSuffix(gitDir, "/reftable/"+reftable.List)
		if logged || tabled {
			common, linked := files.Pointer(gitDir+"/commondir", "")
			if !linked {
				common = gitDir
			}
			repo := gitread.Open(files, common)
			var made []gitread.ID
			if logged {
				made = commitsMade(files, repo, file, c.OldSize)
			} else {
				var tags []gitread.ID
				made, tags = madeInTables(repo, gitDir, changes)
				if !fetched && isTrue(s.value(repo, gitDir, "tag", "gpgsign")) && slices.ContainsFunc(tags, unsigned(repo)) {
					notes = append(notes, unsignedTag)
				}
			}
			if isTrue(s.value(repo, gitDir, "commit", "gpgsign")) && slices.ContainsFunc(made, unsigned(repo)) {
				notes = append(notes, unsignedCommit)
			}
			hooks := host.expand(s.value(repo, gitDir, "core", "hookspath"))
			if len(made) > 0 && path.IsAbs(hooks) && !shown(hooks) {
				notes = append(notes, fmt.Sprintf("the git hooks in %q did not run; to let them, list it in sandbox.filesystem.read", hooks))
			}
			repo.Close()
		} else if gitDir, _, ok := strings.Cut(file, "/refs/tags/"); ok && !fetched && len(notes) < 100 {
			repo := gitread.Open(files, gitDir)
			id, _ := files.Read(file, 100)
			if isTrue(s.value(repo, gitDir, "tag", "gpgsign")) && unsigned(repo)(repo.ParseID(strings.TrimSpace(string(id)))) {
				notes = append(notes, unsignedTag)
			}
			repo.Close()
		}
	}
	slices.Sort(notes)
	return slices.Compact(notes)
}

// madeInTables finds a job's commits and tags by their new objects, since tables are rewritten and not added to.
func madeInTables(repo *gitread.Repository, gitDir string, changes []*pb.Change) (commits, tags []gitread.ID) {
	created := map[gitread.ID]bool{}
	for _, c := range changes {
		if name, ok := strings.CutPrefix(text.RawPath(c.Path), repo.Dir+"/objects/"); ok && c.Op == pb.OpCreated {
			created[repo.ParseID(strings.Replace(name, "/", "", 1))] = true
		}
	}
	// A repository that cannot be read gets a finding, which says more than a note would.
	log, _ := repo.Log(strings.TrimPrefix(gitDir+"/HEAD", repo.Dir+"/"))
	refs, _ := repo.Refs()
	for _, move := range log {
		if created[move.To] && committing().MatchString(move.Message) {
			commits = append(commits, move.To)
		}
	}
	for name, id := range refs.Direct {
		if created[id] && strings.HasPrefix(name, "refs/tags/") {
			tags = append(tags, id)
		}
	}
	return commits, tags
}

// commitsMade reads the lines that a job added to a log.
func commitsMade(files gitread.Files, repo *gitread.Repository, log string, oldSize int64) (made []gitread.ID) {
	data, _ := files.Read(log, 64<<20)
	for line := range strings.Lines(string(data[min(oldSize, int64(len(data))):])) {
		header, message, _ := strings.Cut(line, "\t")
		if fields := strings.Fields(header); len(fields) > 1 && committing().MatchString(message) {
			made = append(made, repo.ParseID(fields[1]))
		}
	}
	return made
}

// unsigned looks at the object, since an agent may have a key of its own.
func unsigned(repo *gitread.Repository) func(gitread.ID) bool {
	return func(id gitread.ID) bool {
		if id == "" {
			return false
		}
		_, data, err := repo.Read(id)
		return err == nil && !bytes.Contains(data, []byte("\ngpgsig")) && !bytes.Contains(data, []byte(" SIGNATURE-----\n"))
	}
}

// value is what a setting comes to in a repository on the host.
func (s Settings) value(repo *gitread.Repository, gitDir, section, key string) (value string) {
	if own := repo.Setting(section, key); own != "" {
		return own
	}
	for _, c := range s.host {
		if c.Section == section && c.Key == key {
			may, sure := holds(c.conditions, gitDir)
			if sure || may && isTrue(c.Value) {
				value = c.Value
			}
		}
	}
	return value
}

// holds tries the conditions on a git directory. Those on a branch or a remote may hold.
func holds(conditions []string, gitDir string) (may, sure bool) {
	sure = true
	for _, condition := range conditions {
		m := gitDirCondition.FindStringSubmatch(condition)
		if m == nil {
			sure = false
			continue
		}
		pattern, dir := m[2], gitDir
		if m[1] == "gitdir/i:" {
			pattern, dir = strings.ToLower(pattern), strings.ToLower(dir)
		}
		if strings.HasSuffix(pattern, "/") {
			pattern += "**"
		}
		if !path.IsAbs(pattern) {
			pattern = "/**/" + pattern
		}
		if matches, _ := doublestar.Match(pattern, dir); !matches {
			return false, false
		}
	}
	return true, sure
}
