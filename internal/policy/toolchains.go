package policy

import (
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/airlock/airlock/internal/fspath"
)

// systemPaths are in every sandbox already.
var systemPaths = []string{"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64"}

// systemData is what the distribution's programs keep outside systemPaths and /etc.
var systemData = strings.Fields("/var/lib/dpkg /var/lib/rpm /var/lib/pacman/local /var/cache/fontconfig /var/lib/gems /var/lib/ghc /var/lib/texmf")

// toolchains is what the programs on the worker's PATH need in a sandbox.
type toolchains struct {
	places []place
	// secrets are the credential files within places, which stay hidden.
	secrets   []string
	path      []string
	variables map[string]string

	home     string // free of links
	managers []string
}

func (t *toolchains) shows(dir string) bool {
	return fspath.WithinAny(dir, systemPaths) || slices.ContainsFunc(t.places, func(p place) bool { return fspath.Within(dir, p.real) })
}

func (t *toolchains) env() []string {
	env := []string{"PATH=" + strings.Join(t.path, ":")}
	for name, value := range t.variables {
		env = append(env, name+"="+value)
	}
	slices.Sort(env)
	return env
}

var toolchainsByHome sync.Map

// hostToolchains is computed once, so a toolchain that is installed later needs a restart of the worker.
func hostToolchains(home string) *toolchains {
	find, ok := toolchainsByHome.Load(home)
	if !ok {
		find, _ = toolchainsByHome.LoadOrStore(home, sync.OnceValue(func() *toolchains { return findToolchains(home, os.Getenv) }))
	}
	return find.(func() *toolchains)()
}

// addToolchains also denies the credential files that come with them.
func (r *resolver) addToolchains(t *toolchains) {
	for _, secret := range t.secrets {
		if !r.mounted(secret) && r.lstat(secret).err == nil {
			r.Deny = outermost(append(r.Deny, secret))
		}
	}
	for _, p := range t.places {
		// PATH may run through a workspace, as an active virtual environment does,
		// so a place may have gone or become a link since it was found.
		now, err := r.walk(p.real)
		if _, planted := r.plantable(p); !planted && err == nil && now.dir && len(now.links) == 0 {
			r.Read = append(r.Read, p.real)
			r.Links = append(r.Links, p.links...)
		}
	}
	r.Env = t.env()
}

// managers are version managers, by the variable that moves them and their usual
// place in the home. They hold toolchains only, so each is mounted whole.
var managers = []struct{ variable, dir string }{
	{"PYENV_ROOT", ".pyenv"}, {"RBENV_ROOT", ".rbenv"}, {"NODENV_ROOT", ".nodenv"}, {"GOENV_ROOT", ".goenv"},
	{"NVM_DIR", ".nvm"}, {"VOLTA_HOME", ".volta"}, {"ASDF_DATA_DIR", ".asdf"}, {"SDKMAN_DIR", ".sdkman"},
	{"MISE_DATA_DIR", ".local/share/mise"}, {"FNM_DIR", ".local/share/fnm"},
}

// installationMarks are files that show a directory to be one installation: a
// Go root, a conda prefix, a virtual environment, a JDK, Homebrew.
var installationMarks = []string{"pkg/tool", "conda-meta", "pyvenv.cfg", "lib/jvm.cfg", "Cellar"}

// secretNames can hold a registry's token in an installation.
var secretNames = []string{".condarc", "condarc", ".npmrc", "etc/npmrc", "pip.conf", ".netrc", "credentials", "credentials.toml", ".env"}

type toolchainFinder struct {
	toolchains
	walker
	// strict takes only what is plainly a toolchain.
	strict bool
}

func findToolchains(home string, getenv func(string) string) *toolchains {
	f := toolchainFinder{walker: walker{}}
	realHome, _ := f.walk(home)
	f.home = realHome.real
	variables := map[string]string{}
	for _, m := range managers {
		if p, ok := f.directory(cmp.Or(getenv(m.variable), home+"/"+m.dir)); ok {
			f.managers = append(f.managers, p.real)
			variables[m.variable] = p.real
		}
	}
	var path []string
	for _, dir := range filepath.SplitList(getenv("PATH")) {
		bin, ok := f.directory(dir)
		if !ok || slices.Contains(path, bin.given) || !f.mayMount(bin.real) {
			continue
		}
		path = append(path, bin.given)
		f.addBin(bin)
		if f.lstat(bin.real+"/rustup").err == nil {
			if p, ok := f.directory(cmp.Or(getenv("RUSTUP_HOME"), home+"/.rustup")); ok {
				f.add(p)
				variables["RUSTUP_HOME"] = p.real
			}
		}
	}
	for _, dir := range []string{"/usr/local/bin", "/usr/bin", "/bin"} {
		if !slices.Contains(path, dir) {
			path = append(path, dir)
		}
	}
	for _, dir := range systemData {
		if p, ok := f.directory(dir); ok {
			f.add(p)
		}
	}
	f.followLinks(place{given: "/usr/bin", real: "/usr/bin"}) // to a browser or a JDK in /opt
	for _, name := range []string{"GOROOT", "JAVA_HOME", "CONDA_PREFIX"} {
		if p, ok := f.directory(getenv(name)); ok && f.isInstallation(p.real) {
			f.add(p)
			variables[name] = p.real
		}
	}
	maps.DeleteFunc(variables, func(_, dir string) bool { return !f.shows(dir) })
	f.path, f.variables = path, variables
	return &f.toolchains
}

func (f *toolchainFinder) directory(path string) (place, bool) {
	if !filepath.IsAbs(path) {
		return place{}, false
	}
	p, err := f.walk(filepath.Clean(path))
	return p, err == nil && p.dir
}

// mayMount rules out directories that hold far more than programs, and the
// Windows drives that WSL puts on PATH.
func (f *toolchainFinder) mayMount(dir string) bool {
	return !fspath.Within(f.home, dir) && !fspath.WithinAny(dir, []string{"/proc", "/sys", "/dev", "/etc", "/mnt/c"}) &&
		!slices.Contains([]string{"/tmp", "/var", "/var/tmp", "/run", "/home"}, dir)
}

func (f *toolchainFinder) isInstallation(dir string) bool {
	return f.mayMount(dir) && slices.ContainsFunc(installationMarks, func(mark string) bool { return f.lstat(dir+"/"+mark).err == nil })
}

// add mounts a place once, and reports whether it was new.
func (f *toolchainFinder) add(p place) bool {
	if !f.mayMount(p.real) || fspath.WithinAny(p.real, systemPaths) ||
		slices.ContainsFunc(f.places, func(q place) bool { return q.real == p.real && slices.Equal(q.links, p.links) }) {
		return false
	}
	f.places = append(f.places, p)
	for _, name := range secretNames {
		if c := f.lstat(p.real + "/" + name); c.err == nil && c.mode.IsRegular() {
			f.secrets = append(f.secrets, p.real+"/"+name)
		}
	}
	return true
}

// addBin mounts a directory of PATH, what its programs need beside it, and the
// installations that its links lead into.
func (f *toolchainFinder) addBin(bin place) {
	switch {
	case f.addInstallation(bin):
	case f.strict:
		if holdsOnlyPrograms(bin.real) {
			f.add(bin)
		}
	case f.add(bin) && filepath.Base(bin.real) == "bin":
		// An unknown prefix may be someone's project, or ~/.cargo with its
		// token: take only the directories that programs load from.
		prefix := filepath.Dir(bin.real)
		beside := []string{"lib", "lib64", "libexec", "include", "share"}
		if prefix == f.home || prefix == f.home+"/.local" {
			beside = beside[:4]
		}
		for _, name := range beside {
			if c := f.lstat(prefix + "/" + name); c.err == nil && c.mode.IsDir() {
				f.add(place{real: prefix + "/" + name, links: bin.links})
			}
		}
	}
	// The distribution's own directories are too large to read for each caller.
	if !fspath.WithinAny(bin.real, systemPaths) || fspath.Within(bin.real, "/usr/local") {
		f.followLinks(bin)
	}
}

// followLinks mounts the installations that a directory's links lead into.
func (f *toolchainFinder) followLinks(bin place) {
	entries, _ := os.ReadDir(bin.real)
	for _, entry := range entries {
		if entry.Type()&os.ModeSymlink != 0 {
			if program, err := f.walk(bin.given + "/" + entry.Name()); err == nil && program.exists {
				// Each hop counts: a virtual environment's python leads on to its base.
				for _, link := range program.links {
					f.addInstallation(place{real: link.Path, links: program.links})
				}
				f.addInstallation(program)
			}
		}
	}
}

// addInstallation mounts the whole installation that p lies in, if it is of a known kind.
func (f *toolchainFinder) addInstallation(p place) bool {
	root := ""
	for dir, steps := p.real, 0; dir != "/"; dir, steps = filepath.Dir(dir), steps+1 {
		parent := filepath.Dir(dir)
		// /opt also holds deployed applications: one with its own environment or repository is not a toolchain.
		project := func() bool { return f.lstat(dir+"/.git").err == nil }
		if slices.Contains(f.managers, dir) || dir == "/nix/store" || parent == f.home+"/.local/share/uv/python" ||
			steps <= 3 && f.isInstallation(dir) && (!f.strict || !project()) || parent == "/opt" && root == "" && !f.strict && !project() {
			root = dir
		}
	}
	if root == "" {
		return false
	}
	if f.add(place{real: root, links: p.links}) && f.lstat(root+"/pyvenv.cfg").err == nil {
		// A virtual environment needs the installation that it was made from.
		if python, err := f.walk(root + "/bin/python"); err == nil && python.exists && !fspath.Within(python.real, root) {
			python.links = slices.Concat(p.links, python.links)
			f.addInstallation(python)
		}
	}
	return true
}
