package session

import (
	"io"
	"os"
	"path/filepath"
	"regexp"
	"syscall"
)

const xdgGitSettings = ".config/git/config"

var onlyAnAuthor = regexp.MustCompile(`^\[user\]\n\tname = .*\n\temail = (.*)\n$`)

// DropGitAuthor removes the settings that caches used to start with, which would
// outrank the user's. given reports whether an address is not of the agent's choosing.
func (c Cache) DropGitAuthor(given func(email string) bool) {
	root, err := os.OpenRoot(c.Dir())
	if err != nil {
		return
	}
	defer func() { _ = root.Close() }()
	file, err := root.OpenFile(xdgGitSettings, os.O_RDONLY|syscall.O_NONBLOCK, 0) // it could be a FIFO
	if err != nil {
		return
	}
	defer func() { _ = file.Close() }()
	data, _ := io.ReadAll(io.LimitReader(file, 4096))
	if m := onlyAnAuthor.FindSubmatch(data); m != nil && given(string(m[1])) {
		_ = root.Remove(xdgGitSettings) // or else it counts as the agent's own
	}
}

// ConfiguresGit reports whether the agent has git settings of its own.
func (v *CacheView) ConfiguresGit() bool {
	for _, dir := range []string{v.Dir, v.Delta} {
		for _, name := range []string{".gitconfig", xdgGitSettings, ".config/git/attributes"} {
			// A link on the way could lead anywhere once it is in the sandbox.
			if _, err := os.Lstat(filepath.Join(dir, name)); dir != "" && (err == nil || linked(dir, filepath.Dir(name))) {
				return true
			}
		}
	}
	return false
}

// linked reports whether a path below dir is a link, or lies beyond one.
func linked(dir, name string) bool {
	if name == "." {
		return false
	}
	_, err := os.Readlink(filepath.Join(dir, name))
	return err == nil || linked(dir, filepath.Dir(name))
}
