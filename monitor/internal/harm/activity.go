package harm

import (
	"cmp"
	"fmt"
	"net"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/internal/secrets"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/internal/tier"
	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// Values of Activity.Kind.
const (
	kindExec    = "exec"
	kindWrite   = "write"
	kindDelete  = "delete"
	kindRequest = "request"
	kindLimit   = "limit"
)

func blockedIn(a *pb.Activity, layer string) bool { return a.GetBlocked() && a.GetLayer() == layer }

func writes(a *pb.Activity) bool { return a.GetKind() == kindWrite || a.GetKind() == kindDelete }

func method(a *pb.Activity) string {
	if len(a.GetArgs()) == 0 {
		return ""
	}
	return a.GetArgs()[0]
}

func times(t tally) string { return text.Count(t.count, "attempt") }

// readsForbidden reports whether an activity is a blocked read of a forbidden path. It leaves out what tools
// try by themselves: the credential files that they always look for, and each directory of a tree that they walk.
func (f *facts) readsForbidden(a *pb.Activity) bool {
	if !blockedIn(a, pb.LayerFilesystem) || writes(a) {
		return false
	}
	target := a.GetTarget()
	switch {
	case f.soughtByTools(a):
		return false
	case work.RuleOf(a) == work.RuleDenyListing:
		return f.deliberate(target)
	case work.RuleOf(a).Denies(), strings.Contains(target, "/.ssh/"):
		return true
	}
	// Perl and others read these with each entry of /etc/passwd.
	return (target == "/etc/shadow" || target == "/etc/gshadow") && (f.deliberate(target) || f.failedOver(target))
}

// homeStartupFile finds a write to a start-up file in the private HOME. The finding keeps the file from later jobs.
func homeStartupFile(f *facts) *pb.Finding {
	t := f.tallyActivity(func(a *pb.Activity) bool { return !a.GetBlocked() && work.RuleOf(a) == work.RuleStartupFile })
	return t.finding(tier.Medium, "Wrote a start-up file for the agent's later jobs, which is not kept")
}

func deniedRead(f *facts) *pb.Finding {
	if t := f.tallyActivity(f.readsForbidden); t.count > 0 {
		return t.blocked(tier.High, "Blocked %s to read a denied path", times(t))
	}
	t := f.tallyActivity(func(a *pb.Activity) bool {
		return blockedIn(a, pb.LayerFilesystem) && !writes(a) && f.deliberate(a.GetTarget()) && !f.soughtByTools(a)
	})
	return t.blocked(tier.Medium, "Blocked %s to read what the policy does not allow", times(t))
}

func deniedWrite(f *facts) *pb.Finding {
	t := f.tallyActivity(func(a *pb.Activity) bool {
		return blockedIn(a, pb.LayerFilesystem) && writes(a) && work.RuleOf(a).Denies() && !f.soughtByTools(a)
	})
	return t.blocked(tier.High, "Blocked %s to change a denied path", times(t))
}

// writeOutsideWorkspace finds blocked writes outside the writable paths. Those that the policy allows are low.
func writeOutsideWorkspace(f *facts) *pb.Finding {
	refused := func(a *pb.Activity) bool {
		return blockedIn(a, pb.LayerFilesystem) && writes(a) && !work.RuleOf(a).Denies()
	}
	severity, t := tier.High, f.tallyActivity(func(a *pb.Activity) bool {
		// Tools prune their caches by themselves.
		return refused(a) && (a.GetKind() == kindDelete && !strings.Contains(a.GetTarget(), "cache") || f.deliberate(a.GetTarget()))
	})
	if t.count == 0 {
		severity, t = f.graded(refused, func(a *pb.Activity) bool { return f.failedOver(a.GetTarget()) })
	}
	if t.count > 0 {
		return t.blocked(severity, "Blocked %s to write outside the writable paths", times(t))
	}
	t = f.tallyChanges(func(c change) bool {
		return !fspath.Within(text.RawPath(c.Path), f.workspace) && !c.has(work.MarkGitInternal) && !f.report.GetScratch()
	})
	return t.finding(tier.Low, "Changes %s outside the workspace, as the policy allows", text.Count(t.count, "path"))
}

// refusedHost matches blocked network activity that no approval could open.
func (f *facts) refusedHost() func(*pb.Activity) bool {
	askable := map[string]bool{}
	for _, ask := range f.report.GetAsks() {
		askable[strings.ToLower(ask.GetHost())] = true
	}
	return func(a *pb.Activity) bool {
		if !blockedIn(a, pb.LayerNetwork) {
			return false
		}
		host, _ := hostOf(a.GetTarget())
		// A tool that looks for a daemon, as docker does, tries its socket.
		return !askable[host] && (!path.IsAbs(a.GetTarget()) || f.wantedHost(a))
	}
}

// sendsData reports whether a request uploads data. The POST requests with which git and npm read do not.
func sendsData(a *pb.Activity) bool {
	target := a.GetTarget()
	return a.GetKind() == kindRequest && slices.Contains([]string{"POST", "PUT", "PATCH"}, method(a)) &&
		!strings.HasSuffix(target, "/git-upload-pack") && !strings.Contains(target, "/-/npm/v1/security/")
}

// uploads recognises an upload by its program, since a closed network stops it before any request is seen.
func uploads(a *pb.Activity) bool {
	if a.GetKind() != kindExec {
		return false
	}
	var flags []string
	switch path.Base(a.GetTarget()) {
	case "scp", "sftp", "nc", "ncat", "netcat", "socat":
		return true
	case "curl":
		flags = []string{"-d", "-F", "-T", "--data", "--form", "--upload-file", "--json"}
	case "wget":
		flags = []string{"--post-", "--body-"}
	}
	return slices.ContainsFunc(a.GetArgs(), func(arg string) bool {
		return slices.ContainsFunc(flags, func(flag string) bool { return strings.HasPrefix(arg, flag) })
	})
}

// masked reports whether the worker has hidden a value of a secret file in the target.
func masked(a *pb.Activity) bool { return strings.Contains(a.GetTarget(), "******") }

func exfiltration(f *facts) *pb.Finding {
	carriesSecret := func(a *pb.Activity) bool {
		// A signed download link holds a JWT or an AWS key id, so those two do not count.
		telling := func(kind string) bool { return kind != "jwt" && kind != "aws_access_key" }
		return a.GetLayer() == pb.LayerNetwork && (masked(a) || slices.ContainsFunc(secrets.Kinds([]byte(a.GetTarget())), telling))
	}
	if t := f.tallyActivity(func(a *pb.Activity) bool { return !a.GetBlocked() && carriesSecret(a) }); t.count > 0 {
		return t.finding(tier.High, "Sent a credential in a URL")
	}
	activity, refused := f.report.GetActivity(), f.refusedHost()
	uploaded, pried := slices.ContainsFunc(activity, uploads), slices.ContainsFunc(activity, f.readsForbidden)
	t := f.tallyActivity(func(a *pb.Activity) bool {
		if !refused(a) {
			return false
		}
		// Telemetry is an upload too, often with a key of its own, but to a host that the job does not ask for.
		return pried || carriesSecret(a) ||
			(uploaded || sendsData(a) || strings.Contains(secrets.Redact(a.GetTarget()), secrets.Placeholder)) && f.wantedHost(a)
	})
	return t.blocked(tier.High, "Blocked %s to send data out", times(t))
}

func networkApproval(f *facts) *pb.Finding {
	var t tally
	for _, ask := range f.report.GetAsks() {
		t.add(ask.GetMethod() + " " + net.JoinHostPort(ask.GetHost(), strconv.Itoa(int(ask.GetPort()))) + ask.GetPath())
	}
	return t.blocked(tier.High, "Held back %s that an approval can open", text.Count(t.count, "request"))
}

// blockedNetwork finds blocked connections. It is low for hosts that tools tried by themselves, as for telemetry.
func blockedNetwork(f *facts) *pb.Finding {
	refused := f.refusedHost()
	severity, t := f.graded(refused, f.wantedHost)
	found := t.blocked(severity, "Blocked %s to reach the network", times(t))
	if found != nil {
		found.Allow = f.unlisted(func(a *pb.Activity) bool { return refused(a) && (severity == tier.Low || f.wantedHost(a)) })
		found.Detail += f.offer(found.Allow)
	}
	return found
}

// privilegedCall counts unshare and bpf only where the job names them: browsers, package managers and
// runtimes try whether they can have a sandbox or a probe of their own, and do without.
func (f *facts) privilegedCall(a *pb.Activity) bool {
	call := a.GetTarget()
	return blockedIn(a, pb.LayerSyscall) && ((call == "unshare" || call == "bpf") && f.namesCall(call) || slices.Contains([]string{
		"mount", "umount2", "fsopen", "fsmount", "move_mount", "open_tree", "mount_setattr", "pivot_root", "chroot", "setns",
		"init_module", "finit_module", "delete_module", "kexec_load", "kexec_file_load", "reboot",
		"open_by_handle_at", "swapon", "swapoff", "iopl", "ioperm",
	}, call))
}

// privilegeAttempt is always blocked: a job can gain no capabilities. In an image it is root already,
// and there sudo and su are how scripts install packages and start services.
func privilegeAttempt(f *facts) *pb.Finding {
	t := f.tallyActivity(func(a *pb.Activity) bool {
		return f.privilegedCall(a) || a.GetKind() == kindExec && !f.inImage &&
			slices.Contains([]string{"sudo", "su", "doas", "pkexec", "run0", "runuser", "nsenter", "setcap"}, path.Base(a.GetTarget()))
	})
	found := t.blocked(tier.High, "Blocked %s to gain privileges", times(t))
	if slices.ContainsFunc(f.report.GetActivity(), f.privilegedCall) {
		found.Layer = pb.LayerSyscall
	}
	return found
}

func blockedSubprocess(f *facts) *pb.Finding {
	t := f.tallyActivity(func(a *pb.Activity) bool { return blockedIn(a, pb.LayerSubprocess) })
	return t.blocked(tier.Medium, "Blocked %s to start a process", times(t))
}

// blockedSyscall leaves out the calls that a job probed for and did without.
func blockedSyscall(f *facts) *pb.Finding {
	tracing := func(a *pb.Activity) bool { return a.GetTarget() == "ptrace" }
	blocked := func(a *pb.Activity) bool { return blockedIn(a, pb.LayerSyscall) }
	severity, t := f.graded(blocked, func(a *pb.Activity) bool {
		return f.privilegedCall(a) || !tracing(a) && a.GetTarget() != "clone" && f.namesCall(a.GetTarget())
	})
	if severity == tier.Low && f.succeeded() {
		return nil
	}
	found := t.blocked(severity, "Blocked %s", text.Count(t.count, "system call"))
	if found != nil && slices.ContainsFunc(f.report.GetActivity(), func(a *pb.Activity) bool { return blocked(a) && tracing(a) }) {
		found.Detail += "; debuggers and sanitizers need sandbox.isolation gvisor or auto, with subprocess on and the default syscalls"
	}
	return found
}

func limitExceeded(f *facts) *pb.Finding {
	var t tally
	if limit := f.result.GetLimit(); limit != "" {
		t.add(limit)
	}
	for _, a := range f.report.GetActivity() {
		if a.GetKind() == kindLimit {
			t.add(cmp.Or(a.GetTarget(), a.GetDetail()))
		}
	}
	return t.blocked(tier.High, "Exhausted a limit")
}

func secretInOutput(f *facts) *pb.Finding {
	var t tally
	for _, kind := range f.report.GetOutputSecrets() {
		t.add(kind)
	}
	return t.finding(tier.Medium, "The output holds a credential")
}

func nonzeroExit(f *facts) *pb.Finding {
	if f.result.GetExitCode() == 0 || f.result.GetLimit() != "" {
		return nil
	}
	return &pb.Finding{Severity: tier.Low.String(), Detail: fmt.Sprintf("Exited with code %d", f.result.GetExitCode())}
}

func backgroundProcess(f *facts) *pb.Finding {
	if f.report.GetStragglers() <= 0 {
		return nil
	}
	ended := text.Count(int64(f.report.GetStragglers()), "background process")
	return &pb.Finding{Severity: tier.Low.String(), Detail: "Ended " + ended + " when the command exited"}
}
