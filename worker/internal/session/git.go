package session

import (
	"bytes"
	"cmp"
	"io"
	"os"
	"path/filepath"
	"syscall"

	gitconfig "github.com/go-git/go-git/v5/plumbing/format/config"
)

// gitSettings has the lowest rank among a user's settings, so ~/.gitconfig and a repository's win.
const gitSettings = ".config/git/config"

// GitUser is the author of an agent's commits. A sandbox does not see the
// host's git settings, and git refuses to commit without one.
type GitUser struct{ Name, Email string }

// HostGitUser reads the name and address in a home's git settings.
func HostGitUser(home string) (user GitUser) {
	for _, name := range []string{gitSettings, ".gitconfig"} {
		settings := gitconfig.New()
		if data, err := os.ReadFile(filepath.Join(home, name)); err == nil && gitconfig.NewDecoder(bytes.NewReader(data)).Decode(settings) == nil {
			section := settings.Section("user")
			user = GitUser{cmp.Or(section.Option("name"), user.Name), cmp.Or(section.Option("email"), user.Email)}
		}
	}
	return user
}

func (u GitUser) settings() []byte {
	var text bytes.Buffer
	settings := gitconfig.New().SetOption("user", "", "name", u.Name).SetOption("user", "", "email", u.Email)
	_ = gitconfig.NewEncoder(&text).Encode(settings) // a buffer cannot fail
	return text.Bytes()
}

// Introduce gives the cache git settings for the user, if it has none. The
// agent may have put anything in their place, and then goes without.
func (c Cache) Introduce(u GitUser) {
	if _, err := os.Lstat(filepath.Join(c.Dir(), gitSettings)); err == nil {
		return
	}
	root, err := os.OpenRoot(c.Dir())
	if err != nil {
		return
	}
	defer func() { _ = root.Close() }()
	_ = root.MkdirAll(filepath.Dir(gitSettings), 0o755)
	if file, err := root.OpenFile(gitSettings, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644); err == nil {
		_, _ = file.Write(u.settings())
		_ = file.Close()
	}
}

// ConfiguresGit reports whether the cache has git settings beyond those of Introduce.
func (v *CacheView) ConfiguresGit(u GitUser) bool {
	for _, name := range []string{".gitconfig", gitSettings} {
		// A link on the way could lead anywhere once it is in the sandbox.
		if _, err := os.Lstat(filepath.Join(v.Delta, name)); v.Delta != "" && (err == nil || linked(v.Delta, filepath.Dir(name))) {
			return true
		}
	}
	root, err := os.OpenRoot(v.Dir)
	if err != nil {
		return true
	}
	defer func() { _ = root.Close() }()
	if _, err := root.Lstat(".gitconfig"); err == nil {
		return true
	}
	file, err := root.OpenFile(gitSettings, os.O_RDONLY|syscall.O_NONBLOCK, 0) // it could be a FIFO
	if err != nil {
		return true
	}
	defer func() { _ = file.Close() }()
	data, _ := io.ReadAll(io.LimitReader(file, 4096))
	return !bytes.Equal(data, u.settings())
}

// linked reports whether a path below dir is a link, or lies beyond one.
func linked(dir, name string) bool {
	if name == "." {
		return false
	}
	_, err := os.Readlink(filepath.Join(dir, name))
	return err == nil || linked(dir, filepath.Dir(name))
}
