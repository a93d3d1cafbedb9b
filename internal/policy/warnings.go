package policy

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-git/go-git/v5/plumbing/format/index"

	"github.com/airlock/airlock/internal/fspath"
)

// Warnings lists what is valid in the policy but probably not meant, judged
// against this host's files and environment. It runs no program.
func (p *Policy) Warnings(home string) []string {
	return slices.Concat(p.pathWarnings(home), p.networkWarnings(home), p.gateWarnings())
}

func (p *Policy) pathWarnings(home string) (warnings []string) {
	warn := func(format string, args ...any) { warnings = append(warnings, fmt.Sprintf(format, args...)) }
	fs, w := &p.Sandbox.Filesystem, walker{}
	if len(fs.Read)+len(fs.Write) == 0 && !fs.AnyWorkspace {
		warn("no read or write paths: jobs get an empty scratch directory")
	}
	mounts, err := p.Resolve(home, "")
	if errors.Is(err, ErrBadPath) {
		warn("every job will be refused: %v", err)
		return warnings
	} else if err != nil {
		warn("a job that names no workspace will be refused: %v", err)
		other := *p
		other.Workspace = ""
		mounts, _ = other.Resolve(home, "")
	}
	for _, path := range slices.Concat(fs.Read, fs.Write) {
		listed, _ := w.walk(ExpandHome(home, path))
		if rule, denied := mounts.Denied(listed.real); denied {
			warn("%q has no effect: it lies within the denied path %q", path, rule)
		} else if !listed.exists {
			warn("%q does not exist on this machine yet", path)
		}
	}
	for _, path := range credentialPaths {
		if secret, _ := w.walk(ExpandHome(home, path)); secret.exists && p.exposes(mounts, secret.real) {
			warn("%q usually holds credentials, and jobs can read it; add it to deny", path)
		}
	}
	for _, h := range slices.Concat(p.Sandbox.Network.Allow, p.Sandbox.Network.Ask) {
		if h.Credential != nil && h.Credential.File != "" {
			if secret, _ := w.walk(ExpandHome(home, h.Credential.File)); p.exposes(mounts, secret.real) {
				warn("jobs can read %q, the credential for %s; add it to deny", h.Credential.File, h)
			}
		}
	}
	for _, path := range mounts.hidden() {
		if tracked := w.trackedWithin(path, mounts); tracked != "" {
			warn("git tracks the denied file %q: `git show` still reveals it, and `git add -A` fails on it; remove it from the repository", tracked)
		}
	}
	for _, glob := range slices.Concat(fs.Protected, fs.Disposable) {
		if top, _, _ := strings.Cut(strings.TrimPrefix(glob, "/"), "/"); glob[0] == '/' && !strings.ContainsAny(top, globMeta) && w.lstat("/"+top).err != nil {
			warn("the glob %q starts at the machine's root; write %q for the workspace's", glob, "."+glob)
		}
	}
	if p.disposable.match(home, "/workspace", "/workspace/any file") {
		warn("a disposable glob matches every file, so deleting files is never high")
	}
	return warnings
}

func (p *Policy) exposes(m Mounts, path string) bool {
	return !fspath.WithinAny(path, m.Deny) && (p.Sandbox.Filesystem.AnyWorkspace || m.mounted(path))
}

// hidden returns the paths of Deny that a job would otherwise find. Deny also has where each of its links leads.
func (m Mounts) hidden() []string {
	return slices.DeleteFunc(slices.Clone(m.Deny), func(path string) bool {
		p, _ := walker{}.walk(path)
		return !p.exists || p.real != path || !m.mounted(path)
	})
}

// trackedWithin returns a file at or below path that is in the index of a
// repository that jobs can see.
func (w walker) trackedWithin(path string, m Mounts) string {
	for top := filepath.Dir(path); top != "/" && m.mounted(top); top = filepath.Dir(top) {
		gitDir := top + "/.git"
		if own, _, ok := w.linkedGitDirectory(top); ok {
			gitDir = own.real
		}
		data, ok := readSmall(gitDir+"/index", 256<<20)
		if !ok {
			continue
		}
		// The entries come first, so an extension that the decoder does not know loses nothing.
		var files index.Index
		_ = index.NewDecoder(bytes.NewReader(data)).Decode(&files)
		for _, entry := range files.Entries {
			if fspath.Within(top+"/"+entry.Name, path) {
				return top + "/" + entry.Name
			}
		}
	}
	return ""
}

func (p *Policy) networkWarnings(home string) (warnings []string) {
	warn := func(format string, args ...any) { warnings = append(warnings, fmt.Sprintf(format, args...)) }
	network := p.Sandbox.Network
	for _, h := range network.Allow {
		if h.Name == "*" {
			warn("allow has %s: a job can send what it reads to any host, in a URL", h)
		}
		if slices.ContainsFunc(network.Ask, func(ask Host) bool { return ask.String() == h.String() }) {
			warn("%s is in both allow and ask; ask wins", h)
		}
	}
	for _, h := range slices.Concat(network.Allow, network.Ask) {
		if address, _ := netip.ParseAddr(h.Name); h.Port == 0 && (h.Name == "localhost" || address.IsLoopback()) {
			warn("%s has no port, so only 80 and 443 are open, and only to a client told to use the proxy; add the port", h)
		}
		if h.Credential != nil {
			if _, err := h.Credential.Load(home); err != nil {
				warn("the credential for %s: %v (the worker must have it)", h, err)
			}
		}
	}
	return warnings
}

func (p *Policy) gateWarnings() (warnings []string) {
	if p.Approvals.High == GateAuto || p.Approvals.Critical == GateAuto {
		warnings = append(warnings, "approvals has auto for high or critical: destructive changes and remote writes happen with nobody asked")
	}
	order := []string{GateAuto, GateBatch, GateOne, GateConfirm, GateTwo, GateDeny}
	if gates := []string{p.Approvals.Medium, p.Approvals.High, p.Approvals.Critical}; !slices.IsSortedFunc(gates, func(a, b string) int {
		return slices.Index(order, a) - slices.Index(order, b)
	}) {
		warnings = append(warnings, "approvals asks less of a higher tier than of a lower one: "+strings.Join(gates, ", "))
	}
	if p.Sandbox.Shell && !p.Sandbox.Subprocess {
		warnings = append(warnings, "shell is true and subprocess is false: a script can use only the shell's built-in commands")
	}
	if p.Sandbox.Isolation == IsolationTrustClassifier {
		warnings = append(warnings, "isolation is trust_classifier: scripts that are labelled safe run on the host's kernel, not in gVisor")
	}
	return warnings
}
