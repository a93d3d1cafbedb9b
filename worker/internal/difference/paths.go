package difference

import (
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/worker/internal/syscalls"
)

const tmp = "/tmp"

// hiddenPaths returns what the job wanted of the host's files and did not see: those that a policy could show, and the rest.
func (w *Watch) hiddenPaths(end End) (hidden, shut list[string]) {
	wanted := slices.Clone(w.sought)
	if end.Failed || len(w.named) > 0 {
		for _, name := range w.complainedOf(end.Output) {
			if !end.Failed && !w.named.has(name) {
				continue
			}
			wanted.add(name)
			if _, err := os.Lstat(name); err != nil {
				wanted.add(path.Dir(name)) // which a new file needed
			}
		}
	}
	if end.Failed {
		for _, name := range slices.Concat(w.named, w.tried) {
			wanted.add(name)
		}
	}
	for _, name := range wanted {
		real, info := w.onHost(name)
		switch {
		case info == nil || slices.ContainsFunc(w.made, func(made string) bool { return fspath.Within(name, made) }):
		case end.Shows(real) || real != name && !fspath.WithinAny(name, w.Roots) && end.Shows(name):
			if w.listed.has(name) && w.partlyShown(real, end) {
				hidden.add("part of " + name)
			}
		case fspath.WithinAny(name, hidden):
		case fspath.Within(real, "/sys") || !info.IsDir() && !info.Mode().IsRegular():
			shut.add(name)
		default:
			hidden.add(name)
		}
	}
	return hidden, shut
}

// onHost follows a name's links. It finds nothing that is closed to the job, whose very existence is.
func (w *Watch) onHost(name string) (real string, info os.FileInfo) {
	closed := func(name string) bool {
		return fspath.WithinAny(name, w.Denied) || fspath.WithinAny(name, w.Own) || fspath.WithinAny(name, []string{"/proc", "/dev"})
	}
	if closed(name) {
		return "", nil
	}
	real, err := filepath.EvalSymlinks(name)
	if err != nil || closed(real) {
		return "", nil
	}
	info, _ = os.Stat(real)
	return real, info
}

func (w *Watch) partlyShown(dir string, end End) bool {
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return false
	}
	f, err := os.Open(dir)
	if err != nil {
		return false
	}
	defer func() { _ = f.Close() }()
	names, _ := f.Readdirnames(64) // a sample is enough
	return slices.ContainsFunc(names, func(name string) bool {
		name = path.Join(dir, name)
		return !end.Shows(name) && !fspath.WithinAny(name, w.Denied) && !fspath.WithinAny(name, w.Own)
	})
}

// deniedPaths returns the denied files of its own over which a tool failed. One that the job names has a finding.
func (w *Watch) deniedPaths(end End) (denied []string) {
	if !end.Failed {
		return nil
	}
	return slices.DeleteFunc(w.complainedOf(end.Output), func(name string) bool {
		return !fspath.WithinAny(name, w.Denied) || fspath.WithinAny(name, w.Own) || w.named.has(name)
	})
}

var (
	// installed are the places in a home where people expect to find what a command put there.
	installed = []string{".gitconfig", ".config/git/config", ".npmrc", ".config/pip/pip.conf", ".local/bin", ".cargo/bin", "go/bin"}
	// caches are those that tools fill by themselves, besides hidden ones.
	caches = []string{"go", "snap", "node_modules", "nltk_data", "scikit_learn_data"}
)

func (w *Watch) observeChange(e syscalls.Event) {
	name := e.Target
	if e.Kind == syscalls.Delete || e.To != "" {
		w.private.remove(name)
		if name = e.To; name == "" {
			return
		}
	}
	if fspath.WithinAny(name, w.Roots) || !fspath.Within(name, w.Home) && !fspath.Within(name, tmp) {
		return
	}
	// A new tree goes by its top, which lies in HOME, in /tmp or beside the workspace.
	top := name
	for parent := path.Dir(top); parent != w.Home && parent != tmp && parent != "/" && !w.leadsToRoot(parent); parent = path.Dir(top) {
		top = parent
	}
	if top == w.Home || top == tmp || w.leadsToRoot(top) {
		return
	}
	if name == top || w.named.has(name) && strings.HasPrefix(e.Call, "mkdir") {
		w.made.add(name)
	}
	base, inHome := path.Base(top), path.Dir(top) == w.Home
	switch {
	case inHome && base == ".cache":
	case inHome && (base[0] == '.' || slices.Contains(caches, base)):
		for _, place := range installed {
			if place = path.Join(w.Home, place); fspath.Within(name, place) {
				w.private.add(place)
				return
			}
		}
		if w.named.has(name) {
			w.private.add(name)
		}
	case path.Dir(top) != tmp:
		w.private.add(top)
	case w.named.has(top) && (!w.KeepsTmp || strings.Contains(w.Script, "../"+base)):
		w.private.add(top)
	}
}

func (w *Watch) leadsToRoot(dir string) bool {
	return slices.ContainsFunc(w.Roots, func(root string) bool { return fspath.Within(root, dir) })
}

// privateWrites leaves out what cannot have been written, for want of its directory: the namespace lane
// does not learn how a call ended.
func (w *Watch) privateWrites(end End) []string {
	return slices.DeleteFunc(slices.Clone(w.private), func(name string) bool {
		top := path.Dir(name) == w.Home || path.Dir(name) == tmp || w.leadsToRoot(path.Dir(name))
		return top && !w.made.has(name) && !end.Shows(name)
	})
}
