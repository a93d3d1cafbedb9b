package survey

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"time"

	"github.com/airlock/airlock/worker/internal/survey/internal/gitread"
	"github.com/airlock/airlock/worker/internal/survey/usergit"
)

// lfsBlob returns the name of the pointer that git stores for a file under LFS.
// A pointer keeps nothing by itself, so there is none unless LFS has the content after the job.
func (w *worktree) lfsBlob(files gitread.Files, name string) []gitread.ID {
	store := w.repo.dir + "/lfs/objects"
	if !w.s.after.Exists(store) {
		return nil
	}
	sum, size := sha256Of(files, path.Join(w.top, name))
	if sum == "" {
		return nil
	}
	if stored, _ := sha256Of(w.s.after, path.Join(store, sum[:2], sum[2:4], sum)); stored != sum {
		return nil
	}
	pointer := fmt.Appendf(nil, "version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize %d\n", sum, size)
	return []gitread.ID{w.repo.before.Sum(gitread.Blob, pointer)}
}

// sha256Of returns "" for what is no readable file.
func sha256Of(files gitread.Files, p string) (sum string, size int64) {
	file, err := files.Open(p)
	if err != nil {
		return "", 0
	}
	defer file.Close()
	hash := sha256.New()
	if size, err = io.Copy(hash, file); err != nil {
		return "", 0
	}
	return fmt.Sprintf("%x", hash.Sum(nil)), size
}

// stockLFS matches the values that `git lfs install` writes.
var stockLFS = regexp.MustCompile(`^(true|git-lfs (clean|smudge|filter-process)( --skip)?( --)?( %f)?)$`)

// UserNamesProgram is NamesProgram for the user's settings. Installing LFS sets
// its filter for every repository, so that counts only where a filter is used.
func UserNamesProgram(user usergit.Settings, tree fs.FS, dir string) bool {
	lfs := false
	for _, s := range user.Passed {
		if s.Section == "filter" && s.Subsection == "lfs" && stockLFS.MatchString(s.Value) {
			lfs = true
		} else if namesProgram(s) {
			return true
		}
	}
	return lfs && (user.Filtering || usesFilter(gitread.Files{FS: tree, Deadline: time.Now().Add(time.Second)}, path.Clean(dir)))
}

// usesFilter looks at the attributes files that are tracked or lie on the way up from dir.
func usesFilter(files gitread.Files, dir string) bool {
	assigns := func(file string) bool {
		data, err := files.ReadOptional(file, 1<<20)
		return err != nil || bytes.Contains(data, []byte("filter="))
	}
	for ; !assigns(path.Join(dir, ".gitattributes")); dir = dirOf(dir) {
		if gitDir, common, ok := files.GitDirOf(dir); ok {
			index, err := gitread.Open(files, common).Index(gitDir)
			return err != nil || assigns(common+"/info/attributes") || slices.ContainsFunc(index, func(e gitread.Entry) bool {
				return path.Base(e.Name) == ".gitattributes" && assigns(path.Join(dir, e.Name))
			})
		}
		if dir == "/" {
			return false
		}
	}
	return true
}
