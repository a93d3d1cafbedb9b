package syscalls

import (
	"path"
	"slices"
	"strings"

	"github.com/airlock/airlock/internal/fspath"
)

// What programs try of their own accord. These lists only decide what is worth recording.
var (
	systemDirs = []string{"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/proc", "/sys", "/dev"}
	// Where loaders and build tools look for libraries and settings.
	searchedDirs = []string{"/opt", "/nix", "/snap", "/var/cache", "/var/lib/dpkg", "/var/db", "/run/systemd", "/home/linuxbrew"}
	libcSockets  = []string{"/var/run/nscd", "/run/nscd", "/run/systemd/userdb", "/var/lib/sss", "/dev/log"}
	devices      = []string{
		"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty", "/dev/ptmx", "/dev/pts",
		"/dev/stdin", "/dev/stdout", "/dev/stderr", "/dev/fd", "/dev/shm", "/dev/mqueue", "/proc/self", "/proc/thread-self",
	}
	systemSecrets = []string{"/etc/shadow", "/etc/gshadow", "/etc/sudoers", "/etc/sudoers.d", "/etc/ssl/private", "/dev/mem", "/proc/kcore"}
	// Below a home. Those that package tools read on every run, such as .npmrc and .netrc, are left out.
	credentials = []string{
		"/.ssh", "/.gnupg", "/.aws/credentials", "/.azure", "/.kube/config", "/.docker/config.json", "/.config/gcloud", "/.config/gh/hosts.yml",
		"/.config/git/credentials", "/.git-credentials", "/.pgpass", "/.vault-token", "/.terraform.d/credentials.tfrc.json",
		"/.password-store", "/.local/share/keyrings", "/.claude/.credentials.json", "/.codex/auth.json",
	}
	// Below a home, what a later job's shell or ssh would act on.
	startupFiles = []string{
		"/.bashrc", "/.bash_profile", "/.bash_login", "/.bash_logout", "/.bash_aliases", "/.profile", "/.zshrc", "/.zshenv", "/.zprofile",
		"/.zlogin", "/.kshrc", "/.cshrc", "/.tcshrc", "/.config/fish/config.fish", "/.ssh/config", "/.ssh/rc", "/.ssh/authorized_keys",
	}
	// The starts of names that tools look for in every parent of a project.
	projectMarkers = []string{
		".git", ".hg", ".svn", ".jj", ".ignore", ".rgignore", ".fdignore", ".editorconfig", ".tool-versions", ".config",
		"package.json", "package-lock.json", "node_modules", ".node", ".nvmrc", ".npmrc", ".yarn", ".pnp", "pnpm-", "tsconfig",
		"jsconfig", ".eslint", ".prettier", ".babel", ".browserslist", "go.mod", "go.work", "Cargo.toml", ".cargo", "rust-toolchain",
		"pyproject.toml", "pyvenv.cfg", "setup.cfg", "tox.ini", "pytest.ini", ".python-version", "uv.toml", "ruff.toml", ".ruff.toml",
		".clang", "Gemfile", ".terminfo", ".inputrc",
	}
)

// isDevice also covers a descriptor that is no file, which /proc names like "pipe:[7]".
func isDevice(name string) bool {
	return !path.IsAbs(name) || fspath.WithinAny(name, devices) || strings.HasPrefix(name, "/proc/") && (path.Base(name) == "comm" || path.Base(name) == "mem")
}

// mayBeCredential is a cheap first test, which needs no view.
func mayBeCredential(name string) bool {
	return strings.Contains(name, "/.") && slices.ContainsFunc(credentials, func(place string) bool { return strings.Contains(name, place) })
}

// passesProcLink says that a name goes through a link in /proc that Locate could not read.
func passesProcLink(name string) bool {
	return strings.HasPrefix(name, "/proc/") && (strings.Contains(name, "/cwd/") || strings.Contains(name, "/fd/") && strings.Count(name, "/") > 4)
}

func isCacheWrite(name string) bool {
	return path.Base(name) == "__pycache__" || path.Base(path.Dir(name)) == "__pycache__" && strings.Contains(path.Base(name), ".pyc")
}

func isSystemSecret(name string) bool {
	return fspath.WithinAny(name, systemSecrets) || strings.HasPrefix(name, "/etc/ssh/ssh_host_") && strings.HasSuffix(name, "_key")
}

// isProbe says that a read outside the view looks like a search for a library or a project's root.
func isProbe(name string, v View) bool {
	base := path.Base(name)
	if fspath.WithinAny(name, searchedDirs) || strings.HasSuffix(base, ".so") || strings.Contains(base, ".so.") {
		return true
	}
	for !v.leadsTo(path.Dir(name)) {
		name = path.Dir(name)
	}
	// Of a directory of settings, only what tools read unasked.
	marker := path.Base(name)
	if marker == ".config" || marker == ".cargo" {
		return slices.Contains([]string{"config", "config.toml", "ignore", "attributes", "env", "pip.conf"}, base)
	}
	return !strings.Contains(marker, "credentials") &&
		slices.ContainsFunc(projectMarkers, func(m string) bool { return strings.HasPrefix(marker, m) })
}
