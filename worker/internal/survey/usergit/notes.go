package usergit

import (
	"bytes"
	"cmp"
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
	tablesList     = "/reftable/" + reftable.List
)

// committing matches the log's messages for a commit that git wrote, as against one that it fetched.
var committing = text.Pattern(`^(commit|cherry-pick|revert|am)\b|^[^:]*\((pick|reword|edit|squash|fixup|continue|merge)\):|: Merge made by`)

// Notes says where a job's commits and tags are not as the user's settings would have made them. before and
// after are the trees around it, rooted at "/", and shown reports whether it could see a path.
func (s Settings) Notes(host Host, before, after fs.FS, changes []*pb.Change, shown func(path string) bool) (notes []string) {
	deadline := time.Now().Add(5 * time.Second)
	files := gitread.Files{FS: after, Deadline: deadline}
	fetched := slices.ContainsFunc(changes, func(c *pb.Change) bool { return path.Base(c.Path) == "FETCH_HEAD" })
	written, gitDirs := map[string]bool{}, map[string]bool{}
	for _, c := range changes {
		if len(s.host) == 0 || c.Kind != pb.KindFile || c.Op == pb.OpDeleted || c.Op == pb.OpRenamed {
			continue
		}
		file := text.RawPath(c.Path)
		written[file] = true
		for _, within := range []string{"/logs/HEAD", "/refs/tags/", tablesList} {
			if gitDir, _, ok := strings.Cut(file, within); ok {
				gitDirs[gitDir] = true
			}
		}
	}
	for gitDir := range gitDirs {
		common, _ := files.Pointer(gitDir+"/commondir", "")
		repo := gitread.Open(files, cmp.Or(common, gitDir))
		earlier := gitread.Open(gitread.Files{FS: before, Deadline: deadline}, repo.Dir)
		if !fetched && isTrue(s.value(repo, gitDir, "tag", "gpgsign")) && anyUnsigned(repo, tagsMade(repo, written)) {
			notes = append(notes, unsignedTag)
		}
		if isTrue(s.value(repo, gitDir, "commit", "gpgsign")) && anyUnsigned(repo, commitsMade(earlier, repo, gitDir)) {
			notes = append(notes, unsignedCommit)
		}
		hooks := host.expand(s.value(repo, gitDir, "core", "hookspath"))
		if path.IsAbs(hooks) && !shown(hooks) && len(commitsMade(earlier, repo, gitDir)) > 0 {
			notes = append(notes, fmt.Sprintf("the git hooks in %q did not run; to let them, list it in sandbox.filesystem.read", hooks))
		}
		repo.Close()
	}
	slices.Sort(notes)
	return slices.Compact(notes)
}

// tagsMade finds a job's tags by their files or, since tables are rewritten whole, by their new objects.
func tagsMade(repo *gitread.Repository, written map[string]bool) (tags []gitread.ID) {
	refs, _ := repo.Refs() // a repository that cannot be read gets a finding, which says more than a note would
	for name, id := range refs.Direct {
		if id == "" || !strings.HasPrefix(name, "refs/tags/") {
			continue
		}
		object := fmt.Sprintf("%s/objects/%x/%x", repo.Dir, id[:1], id[1:])
		if written[repo.Dir+"/"+name] || written[repo.Dir+tablesList] && written[object] {
			tags = append(tags, id)
		}
	}
	return tags
}

func commitsMade(before, after *gitread.Repository, gitDir string) (made []gitread.ID) {
	moves, _ := after.MovesSince(before, strings.TrimPrefix(gitDir+"/HEAD", after.Dir+"/")) // as in tagsMade
	for _, move := range moves {
		if committing().MatchString(move.Message) {
			made = append(made, move.To)
		}
	}
	return made
}

// anyUnsigned looks at the objects, since an agent may have a key of its own.
func anyUnsigned(repo *gitread.Repository, ids []gitread.ID) bool {
	return slices.ContainsFunc(ids, func(id gitread.ID) bool {
		_, data, err := repo.Read(id)
		return err == nil && !bytes.Contains(data, []byte("\ngpgsig")) && !bytes.Contains(data, []byte(" SIGNATURE-----\n"))
	})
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
