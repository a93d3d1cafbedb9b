package policy

import (
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/airlock/airlock/internal/fspath"
)

// maxCallerDirs bounds the directories of a caller's PATH that are looked at for each job.
const maxCallerDirs = 128

// installationVariables each name the root of an installation.
var installationVariables = []string{"GOROOT", "JAVA_HOME", "CONDA_PREFIX", "VIRTUAL_ENV"}

// NamesToolchain reports whether a caller's variable reaches a job only through Mounts.Env, where what it names is shown.
func NamesToolchain(name string) bool {
	return name == "PATH" || slices.Contains(installationVariables, name)
}

// ForCaller returns the policy for a job whose caller has these variables. Under toolchains, Resolve then shows the caller's too.
func (p *Policy) ForCaller(env map[string]string) *Policy {
	copied := *p
	copied.caller = env
	return &copied
}

// findTools returns the worker's toolchains, with the caller's in front. Without a workspace,
// nothing says that the caller's paths are this machine's.
func (r *resolver) findTools() *toolchains {
	host, caller := hostToolchains(r.home), r.policy.caller
	if r.Workspace == "" || caller["PATH"] == "" {
		return host
	}
	// The agent chooses these paths. Unless it may also choose any workspace, they must expose only programs.
	f := toolchainFinder{toolchains: *host, walker: r.walker, strict: !r.policy.Sandbox.Filesystem.AnyWorkspace}
	f.places, f.secrets, f.variables = slices.Clone(host.places), slices.Clone(host.secrets), maps.Clone(host.variables)
	shown := func(dir string) bool { return f.shows(dir) || r.mounted(dir) }
	var path []string
	dirs := filepath.SplitList(caller["PATH"])
	for _, dir := range dirs[:min(len(dirs), maxCallerDirs)] {
		if filepath.IsAbs(dir) && strings.Contains(dir, "..") {
			dir = filepath.Clean(dir) // use the path that is checked: after a link, the kernel resolves .. differently
		}
		bin, exists := f.directory(dir)
		_, planted := r.plantable(bin)
		if exists && !slices.Contains(host.path, bin.given) && f.mayMount(bin.real) {
			f.addBin(bin)
		}
		switch clean := filepath.Clean(dir); {
		case !filepath.IsAbs(dir), planted, fspath.WithinAny(bin.real, r.Write), fspath.WithinAny(clean, r.Write):
			r.PathWritable = true
		case fspath.WithinAny(clean, []string{"/proc", "/dev", "/run/airlock", "/sandbox"}):
			continue
		case (!exists || !shown(bin.real)) && fspath.WithinAny(clean, []string{r.home, f.home, "/tmp"}):
			continue // there a job would find only what earlier jobs left in their private directories
		}
		path = append(path, dir)
	}
	for _, name := range installationVariables {
		p, exists := f.directory(caller[name])
		if exists && f.isInstallation(p.real) {
			f.addInstallation(p)
		}
		if exists && shown(p.real) {
			f.variables[name] = caller[name]
		}
	}
	for i := len(host.places); i < len(f.places); i++ {
		// A job's own link, such as a virtual environment's python, leads to no more than the caller could have named.
		f.places[i].links = slices.DeleteFunc(slices.Clone(f.places[i].links), func(l Link) bool { return fspath.WithinAny(l.Path, r.open) })
	}
	f.path = append(path, slices.DeleteFunc(slices.Clone(host.path), func(dir string) bool {
		return slices.ContainsFunc(path, func(given string) bool { return filepath.Clean(given) == dir })
	})...)
	return &f.toolchains
}

// holdsOnlyPrograms reports whether a directory has nothing to read but compiled programs, as a tool's bundled ones are.
func holdsOnlyPrograms(dir string) bool {
	entries, err := os.ReadDir(dir)
	return err == nil && len(entries) < 100 && !slices.ContainsFunc(entries, func(entry os.DirEntry) bool {
		if !entry.Type().IsRegular() {
			return entry.Type() != os.ModeSymlink
		}
		file, err := os.Open(filepath.Join(dir, entry.Name()))
		if err != nil {
			return true
		}
		defer func() { _ = file.Close() }()
		start, _ := io.ReadAll(io.LimitReader(file, 4))
		return len(start) > 0 && !strings.HasPrefix(string(start), "\x7fELF")
	})
}
