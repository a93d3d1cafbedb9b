package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/airlock/airlock/worker/internal/settings"
)

// GitSettings is a file that a job may bring, and that /etc/gitconfig includes. By its
// name, a command that writes it and then runs git is seen to change git's settings.
const GitSettings = RunDir + "/.gitconfig"

// neededEtc is what every job gets of the host's /etc.
var neededEtc = strings.Fields(`alternatives ld.so.cache ld.so.conf ld.so.conf.d localtime timezone os-release
	debian_version lsb-release protocols services mime.types magic locale.alias terminfo fonts
	ssl/certs ssl/cert.pem ssl/openssl.cnf pki/tls/certs pki/tls/cert.pem pki/tls/openssl.cnf pki/ca-trust/extracted
	ca-certificates/extracted crypto-policies python3* perl java* maven/m2.conf maven/logging R`)

// privateEtc is left out even with Spec.System: what the sandbox has its own of, what describes the host's people, network and
// services, and the shells' start-up files, which would reset PATH without the user's own there to mend it.
var privateEtc = strings.Fields(`passwd* group* shadow* gshadow* sub?id* hosts* hostname nsswitch.conf resolv* gitconfig mtab ld.so.preload
	machine-id fstab crypttab aliases* cron* systemd init.d rc?.d network* NetworkManager netplan wireguard openvpn ipsec* ppp ssh sudoers*
	letsencrypt kubernetes rancher docker airlock .* environment* profile* bash.bashrc bashrc zsh`)

// cleanedEtc are package managers' settings, which a job gets without their credentials.
var cleanedEtc = strings.Fields("pip.conf xdg/pip/pip.conf uv/uv.toml npmrc gemrc conda/.condarc conda/condarc maven/settings.xml")

// watchedEtc changes when packages are installed.
var watchedEtc = [...]string{"/etc/ld.so.cache", "/etc/alternatives", "/etc/ssl/certs", "/var/lib/dpkg/status"}

// etcCache makes the /etc that jobs see, and a new one when the host's has changed.
type etcCache struct {
	dir  string
	mu   sync.Mutex
	made map[etcKey]string
}

type etcKey struct {
	home  string
	whole bool
	times [len(watchedEtc)]unix.Timespec
}

func (c *etcCache) get(spec *Spec) (string, error) {
	key := etcKey{home: spec.Home, whole: spec.System}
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
		err = errors.Join(os.Chmod(dir, 0o755), writeEtc(dir, key))
	}
	if err != nil {
		return "", errors.Join(fmt.Errorf("make the sandbox's /etc: %w", err), os.RemoveAll(dir))
	}
	c.made[key] = dir
	return dir, nil
}

// GitConfig returns a sandbox's /etc/gitconfig.
func GitConfig() string {
	gitconfig := "[safe]\n\tdirectory = *\n[user]\n\tname = Airlock agent\n\temail = agent@airlock.invalid\n"
	if os.Geteuid() != 0 {
		// The index may record another group or inode than the job sees, which would make git read every file again.
		gitconfig += "[core]\n\tcheckStat = minimal\n"
	}
	return gitconfig + "[include]\n\tpath = " + GitSettings + "\n"
}

// NetworkEtc returns the files of /etc that describe a sandbox's network, by name.
func NetworkEtc() map[string]string {
	return map[string]string{
		"hosts":       "127.0.0.1 localhost " + hostname + "\n::1 localhost ip6-localhost\n",
		"hostname":    hostname + "\n",
		"resolv.conf": "nameserver 127.0.0.1\noptions timeout:1 attempts:1\n",
	}
}

func writeEtc(dir string, key etcKey) error {
	files := NetworkEtc()
	files["passwd"], files["group"], files["gitconfig"] = me().passwd(key.home), me().group(), GitConfig()
	files["nsswitch.conf"] = "passwd: files\ngroup: files\nhosts: files dns\n"
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644); err != nil {
			return err
		}
	}
	if err := os.Symlink("/proc/self/mounts", filepath.Join(dir, "mtab")); err != nil {
		return err
	}
	return copyEtc(dir, key.whole)
}

// namesOrHolds reports whether a path within /etc, or a directory above it, matches a pattern.
func namesOrHolds(patterns []string, rel string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		parts := strings.SplitN(rel, "/", strings.Count(pattern, "/")+2)
		matched, _ := path.Match(pattern, path.Join(parts[:min(len(parts), strings.Count(pattern, "/")+1)]...))
		return matched
	})
}

// copyEtc copies what every user may read of neededEtc or, if whole, of all that holds no secret.
func copyEtc(dir string, whole bool) error {
	const largest = 1 << 20
	return filepath.WalkDir("/etc", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "/etc" {
			return nil
		}
		rel := relative(name, "/etc")
		needed := namesOrHolds(neededEtc, rel)
		onTheWay := entry.IsDir() && slices.ContainsFunc(neededEtc, func(pattern string) bool { return strings.HasPrefix(pattern, rel+"/") })
		info, err := entry.Info()
		if err != nil || info.Mode()&0o004 == 0 || !needed && !onTheWay && (!whole || namesOrHolds(privateEtc, rel)) {
			if entry.IsDir() {
				return fs.SkipDir
			}
			return nil
		}
		to := filepath.Join(dir, rel)
		switch target, _ := os.Readlink(name); {
		case entry.IsDir():
			return os.Mkdir(to, 0o755)
		case target != "":
			return os.Symlink(target, to)
		case !entry.Type().IsRegular() || !needed && info.Size() > largest:
			return nil
		}
		data, err := os.ReadFile(name)
		if slices.Contains(cleanedEtc, rel) {
			data = []byte(settings.Clean(name, string(data)))
		} else if err != nil || !needed && settings.HasCredential(name, string(data)) {
			return nil
		}
		return os.WriteFile(to, data, info.Mode()&0o755)
	})
}
