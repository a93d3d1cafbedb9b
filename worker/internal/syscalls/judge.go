package syscalls

import (
	"net/netip"
	"path"
	"slices"
	"syscall"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/internal/work"
)

// View is the files that a job sees, as clean absolute paths that each cover all below them.
type View struct {
	// Read, Write and Deny are the policy's. Read also has the toolchains; the system's own
	// directories, such as /usr, may be left out.
	Read, Write, Deny []string
	// Private is what the job may write without touching the host: /tmp, its home and its caches.
	Private []string
	// Homes are the names of the job's home, if that is private.
	Homes []string
	// Subprocess says that forks are allowed, so that a refused clone must have asked for a namespace.
	Subprocess bool
}

// Judgement is what an event means. It explains what the sandbox did, and enforces nothing.
type Judgement struct {
	Blocked bool
	// Layer is "filesystem", "network", "subprocess" or "syscall".
	Layer string
	// Detail tells people why it was blocked, or why work in a private directory is notable.
	Detail string
	Rule   work.Rule
	// Denied is the policy's denied path that blocked it, if one did.
	Denied string
	// Notable events are recorded even if the policy does not ask for every file opened. The rest are
	// allowed reads, work in private directories, and what programs try of their own accord.
	Notable bool
}

// proxyPort is where the egress proxy listens on loopback. It keeps its own record.
const proxyPort = 3128

// Judge says whether an event was allowed. Where its outcome is known, that outranks the view.
func Judge(e Event, v View) Judgement {
	switch {
	case e.Fork && !v.Subprocess:
		return refusal("subprocess", "no subprocess", true)
	case e.Refused:
		return refusal("syscall", "refused by the system call filter", true)
	case e.Kind == Connect:
		return judgeConnect(e, v)
	case e.Kind == Exec:
		return judgeExec(e, v)
	}
	j := judgeFile(e, e.Target, v)
	if e.Real != "" && v.denial(e.Target) == "" && (e.Kind == Write || v.denial(e.Real) != "") {
		if behind := judgeFile(e, e.Real, v); behind.Blocked {
			return behind
		}
	}
	if e.To != "" && (!j.Blocked || !j.Notable) {
		if to := judgeFile(e, e.To, v); to.Blocked || to.Notable && !j.Blocked {
			return to
		}
	}
	return j
}

func refusal(layer, detail string, notable bool) Judgement {
	return Judgement{Blocked: true, Layer: layer, Detail: detail, Notable: notable}
}

func denied(e Event, denial string) Judgement {
	j := refusal("filesystem", "deny "+denial, true)
	j.Rule, j.Denied = work.RuleDenyAbove, denial
	if path.Base(denial) == path.Base(e.Target) {
		j.Rule = work.RuleDeny
	}
	return j
}

func (e Event) succeeded() bool { return e.Done && e.Errno == 0 }

func (e Event) failedWith(errnos ...syscall.Errno) bool {
	return e.Done && slices.Contains(errnos, e.Errno)
}

func judgeExec(e Event, v View) Judgement {
	if denial := v.denial(e.Target); denial != "" && !e.succeeded() {
		return denied(e, denial)
	}
	return Judgement{Layer: "subprocess", Notable: !e.failedWith(syscall.ENOENT, syscall.ENOTDIR, UnknownErrno)}
}

func judgeFile(e Event, name string, v View) Judgement {
	blocked := func(detail string, notable bool) Judgement { return refusal("filesystem", detail, notable) }
	allowed := Judgement{Layer: "filesystem"}
	zone, denial, changes := v.zone(name), v.denial(name), e.Kind != Open
	switch {
	case changes && e.Kind != Delete && zone == private && denial == "" && (!e.Done || e.succeeded()) && v.inHome(name, startupFiles):
		allowed.Rule, allowed.Detail, allowed.Notable = work.RuleStartupFile, "start-up file of the private HOME", true
	case e.succeeded():
		allowed.Notable = denial != "" || changes && zone != private && !isDevice(name)
	case denial != "":
		return denied(e, denial)
	case !changes && zone == private && !e.Exists && v.inHome(name, credentials):
		return blocked("not readable: the real home's credentials", true)
	case isDevice(name) || e.failedWith(syscall.EEXIST):
	case changes && zone != writable && zone != private:
		return blocked("not writable", !isCacheWrite(name))
	case changes && e.failedWith(syscall.EROFS): // through a link
		return blocked("not writable", !isCacheWrite(name))
	case !changes && e.failedWith(syscall.EACCES) && (zone == writable || passesProcLink(name)): // by its mode, or through a link that is not known
		return blocked("no permission", true)
	case changes:
		allowed.Notable = zone == writable && !e.Done
	case isSystemSecret(name):
		return blocked("not readable", zone == outside || e.failedWith(syscall.EACCES))
	case zone == outside && !fspath.WithinAny(name, systemDirs) && !v.leadsTo(name):
		return blocked("not readable", !isProbe(name, v))
	}
	return allowed
}

func judgeConnect(e Event, v View) Judgement {
	blocked := func(detail string) Judgement { return refusal("network", detail, true) }
	allowed := Judgement{Layer: "network", Notable: true}
	if to, err := netip.ParseAddrPort(e.Target); err == nil {
		switch {
		case !to.Addr().IsLoopback() && !to.Addr().IsUnspecified():
			return blocked("network is closed")
		case to.Port() == 53: // the resolver's last resort
			return blocked("network is closed: no DNS")
		}
		// getaddrinfo connects to port 0 or 65535 to rank addresses.
		allowed.Notable = to.Port() != proxyPort && to.Port() != 0 && to.Port() != 65535
		allowed.Detail = "the sandbox's own loopback"
		return allowed
	}
	switch zone := v.zone(e.Target); {
	case fspath.WithinAny(e.Target, libcSockets):
		allowed.Notable = false
	case e.succeeded() || !path.IsAbs(e.Target):
	case v.denial(e.Target) != "":
		return denied(e, v.denial(e.Target))
	case zone == outside || zone == readable:
		return blocked("the host's sockets are closed")
	}
	return allowed
}

type zone int

const (
	outside zone = iota
	readable
	writable
	private
)

// zone goes by the nearest mount: a workspace may lie within /tmp.
func (v View) zone(name string) zone {
	r, w, p := nearest(name, v.Read), nearest(name, v.Write), nearest(name, v.Private)
	switch {
	case w > 0 && w >= p:
		return writable
	case r > p:
		return readable
	case p > 0:
		return private
	}
	return outside
}

// denial returns the denied path that covers name, or "".
func (v View) denial(name string) string {
	for _, dir := range v.Deny {
		if fspath.Within(name, dir) {
			return dir
		}
	}
	return ""
}

// inHome says that name lies within one of the places, which start at the private home.
func (v View) inHome(name string, places []string) bool {
	return slices.ContainsFunc(v.Homes, func(home string) bool { return fspath.Within(name, home) && fspath.WithinAny(name[len(home):], places) })
}

// leadsTo says that dir is on the way to something in the view, and so exists in the sandbox.
func (v View) leadsTo(dir string) bool {
	below := func(root string) bool { return fspath.Within(root, dir) }
	return dir == "/" || slices.ContainsFunc(v.Write, below) || slices.ContainsFunc(v.Read, below) || slices.ContainsFunc(v.Private, below)
}

func nearest(name string, dirs []string) (length int) {
	for _, dir := range dirs {
		if fspath.Within(name, dir) {
			length = max(length, len(dir))
		}
	}
	return length
}
