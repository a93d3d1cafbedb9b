package policy

import (
	"bytes"
	"path/filepath"
	"strings"

	gitconfig "github.com/go-git/go-git/v5/plumbing/format/config"

	"github.com/airlock/airlock/internal/fspath"
)

// addGitDirectories allows the git directory that the workspace's checkout
// keeps elsewhere, with the rights of the workspace itself.
func (r *resolver) addGitDirectories() {
	list := &r.Write
	if !fspath.WithinAny(r.Workspace, r.Write) {
		list = &r.Read
	}
	for top := r.Workspace; fspath.WithinAny(top, *list) && top != "/"; top = filepath.Dir(top) {
		c := r.lstat(top + "/.git")
		if c.err != nil {
			continue
		}
		if !c.mode.IsRegular() {
			return
		}
		// A job can write the .git file, so trust only the git directory's link back to
		// the checkout, and only if no job could have written that too.
		if own, shared, ok := r.linkedGitDirectory(top); ok && !fspath.WithinAny(own.real, r.open) {
			*list = append(*list, shared)
			r.Links = append(r.Links, own.links...)
		}
		return
	}
}

// linkedGitDirectory follows the .git file of a checkout. It returns the
// checkout's own git directory and the one that holds it and the objects, if
// they name the checkout in turn.
func (w walker) linkedGitDirectory(top string) (own place, shared string, ok bool) {
	own, ok = w.pointer(top, ".git", "gitdir: ")
	if !ok || !own.dir {
		return own, "", false
	}
	if back, isWorktree := w.pointer(own.real, "gitdir", ""); isWorktree {
		common, ok := w.pointer(own.real, "commondir", "")
		return own, common.real, ok && back.real == top+"/.git" &&
			filepath.Dir(own.real) == common.real+"/worktrees" && w.isGitDirectory(common.real)
	}
	data, ok := readSmall(own.real+"/config", 1<<20)
	config := gitconfig.New()
	if !ok || gitconfig.NewDecoder(bytes.NewReader(data)).Decode(config) != nil {
		return own, "", false
	}
	back, ok := w.walkFrom(own.real, config.Section("core").Option("worktree"))
	return own, own.real, ok && back.real == top && w.isGitDirectory(own.real)
}

// pointer reads one of git's files that hold a path.
func (w walker) pointer(dir, name, prefix string) (place, bool) {
	data, ok := readSmall(dir+"/"+name, 8192)
	path, found := strings.CutPrefix(strings.TrimRight(string(data), "\r\n"), prefix)
	if !ok || !found {
		return place{}, false
	}
	return w.walkFrom(dir, path)
}

func (w walker) walkFrom(dir, path string) (place, bool) {
	if path == "" {
		return place{}, false
	}
	if !filepath.IsAbs(path) {
		path = dir + "/" + path
	}
	p, err := w.walk(path)
	return p, err == nil && p.exists
}

func (w walker) isGitDirectory(dir string) bool {
	return w.lstat(dir+"/HEAD").err == nil && w.lstat(dir+"/objects").err == nil
}
