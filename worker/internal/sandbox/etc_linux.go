package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// GitSettings is a file that a job may bring, and that /etc/gitconfig includes. By its
// name, a command that writes it and then runs git is seen to change git's settings.
const GitSettings = RunDir + "/.gitconfig"

// copiedEtc is what toolchains need of the host's /etc. Package managers'
// settings are left out: they may hold credentials.
var copiedEtc = strings.Fields(`alternatives ld.so.cache ld.so.conf ld.so.conf.d localtime timezone os-release
	debian_version lsb-release protocols services mime.types magic locale.alias terminfo fonts
	ssl/certs ssl/cert.pem ssl/openssl.cnf pki/tls/certs pki/tls/cert.pem pki/tls/openssl.cnf pki/ca-trust/extracted
	ca-certificates/extracted crypto-policies python3* perl java* maven/m2.conf maven/logging R`)

// watchedEtc changes when packages are installed.
var watchedEtc = [...]string{"/etc/ld.so.cache", "/etc/alternatives", "/etc/ssl/certs"}

// etcCache makes the minimal /etc that jobs see, and a new one when the host's has changed.
type etcCache struct {
	dir  string
	mu   sync.Mutex
	made map[etcKey]string
}

type etcKey struct {
	home  string
	times [len(watchedEtc)]unix.Timespec
}

func (c *etcCache) get(home string) (string, error) {
	key := etcKey{home: home}
	for i, name := range watchedEtc {
		var st unix.Stat_t
		if unix.Stat(name, &st) == nil {
			key.times[i] = st.Mtim
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if dir, ok := c.made[key]; ok {
		return dir, nil
	}
	dir, err := os.MkdirTemp(c.dir, "etc-")
	if err == nil {
		err = errors.Join(os.Chmod(dir, 0o755), writeEtc(dir, home))
	}
	if err != nil {
		return "", errors.Join(fmt.Errorf("make the sandbox's /etc: %w", err), os.RemoveAll(dir))
	}
	c.made[key] = dir
	return dir, nil
}

func writeEtc(dir, home string) error {
	gitconfig := "[safe]\n\tdirectory = *\n[user]\n\tname = Airlock agent\n\temail = agent@airlock.invalid\n"
	if os.Geteuid() != 0 {
		// The index may record another group or inode than the job sees, which would make git read every file again.
		gitconfig += "[core]\n\tcheckStat = minimal\n"
	}
	gitconfig += "[include]\n\tpath = " + GitSettings + "\n"
	for name, text := range map[string]string{
		"passwd":        me().passwd(home),
		"group":         me().group(),
		"hosts":         "127.0.0.1 localhost " + hostname + "\n::1 localhost ip6-localhost\n",
		"hostname":      hostname + "\n",
		"nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
		"resolv.conf":   "nameserver 127.0.0.1\noptions timeout:1 attempts:1\n",
		"gitconfig":     gitconfig,
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644); err != nil {
			return err
		}
	}
	for _, pattern := range copiedEtc {
		matches, _ := filepath.Glob("/etc/" + pattern)
		for _, match := range matches {
			if err := copyPublic(match, dir); err != nil {
				return err
			}
		}
	}
	return os.Symlink("/proc/self/mounts", filepath.Join(dir, "mtab"))
}

// copyPublic copies what every user may read of a tree in /etc.
func copyPublic(tree, dir string) error {
	if err := os.MkdirAll(filepath.Join(dir, relative(filepath.Dir(tree), "/etc")), 0o755); err != nil {
		return err
	}
	return filepath.WalkDir(tree, func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil
		}
		to := filepath.Join(dir, relative(name, "/etc"))
		if target, err := os.Readlink(name); err == nil {
			return os.Symlink(target, to)
		}
		info, err := entry.Info()
		public := err == nil && info.Mode()&0o004 != 0
		switch {
		case entry.IsDir() && public:
			return os.Mkdir(to, 0o755)
		case entry.IsDir():
			return fs.SkipDir
		case public && entry.Type().IsRegular():
			if data, err := os.ReadFile(name); err == nil {
				return os.WriteFile(to, data, 0o644)
			}
		}
		return nil
	})
}
