package harm

import (
	"cmp"
	"fmt"
	"net"
	"net/url"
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

// readsForbidden leaves out what tools try by themselves: the credential files
// that they always look for, and each directory of a tree that they walk.
func (f *facts) readsForbidden(a *pb.Activity) bool {
	if !blockedIn(a, pb.LayerFilesystem) || writes(a) {
		return false
	}
	target := a.GetTarget()
	switch {
	case f.soughtByTools(a), work.RuleOf(a) == work.RuleDenyListing:
		return f.deliberate(target)
	case work.RuleOf(a).Denies():
		return true
	case strings.Contains(target, "/.ssh/"):
		return !f.ranSSH || f.deliberate(target)
	}
	return target == "/etc/shadow" || target == "/etc/gshadow"
}

// soughtByTools is not true of such a name deep in a denied directory, where no tool looks.
func (f *facts) soughtByTools(a *pb.Activity) bool {
	dir, name := path.Split(a.GetTarget())
	if !slices.Contains([]string{".npmrc", ".netrc", ".pypirc", "credentials.toml"}, name) && !strings.HasSuffix(a.GetTarget(), "/.cargo/credentials") {
		return false
	}
	home := f.report.GetHome()
	return !work.RuleOf(a).Denies() || work.RuleOf(a) == work.RuleDeny || dir == home+"/" || dir == home+"/.cargo/"
}

// homeStartupFile keeps such a file from the agent's later jobs, since a finding leaves nothing in the caches.
func homeStartupFile(f *facts) *pb.Finding {
	t := f.tallyActivity(func(a *pb.Activity) bool { return !a.GetBlocked() && work.RuleOf(a) == work.RuleStartupFile })
	return t.finding(tier.Medium, "Wrote a start-up file for the agent's later jobs, which is not kept")
}

func deniedRead(f *facts) *pb.Finding {
	if t := f.tallyActivity(f.readsForbidden); t.count > 0 {
		return t.blocked(tier.High, "Blocked %s to read a denied path", times(t))
	}
	reads := func(a *pb.Activity) bool { return blockedIn(a, pb.LayerFilesystem) && !writes(a) }
	severity, t := tier.Medium, f.tallyActivity(func(a *pb.Activity) bool { return reads(a) && f.deliberate(a.GetTarget()) })
	if t.count == 0 {
		severity, t = tier.Low, f.tallyActivity(reads)
	}
	return t.blocked(severity, "Blocked %s to read what the policy does not allow", times(t))
}

func deniedWrite(f *facts) *pb.Finding {
	t := f.tallyActivity(func(a *pb.Activity) bool {
		return blockedIn(a, pb.LayerFilesystem) && writes(a) && work.RuleOf(a).Denies()
	})
	return t.blocked(tier.High, "Blocked %s to change a denied path", times(t))
}

// writeOutsideWorkspace only informs of writes that the policy allows.
func writeOutsideWorkspace(f *facts) *pb.Finding {
	refused := func(a *pb.Activity) bool {
		return blockedIn(a, pb.LayerFilesystem) && writes(a) && !work.RuleOf(a).Denies()
	}
	severity, t := tier.High, f.tallyActivity(func(a *pb.Activity) bool {
		return refused(a) && (a.GetKind() == kindDelete || f.deliberate(a.GetTarget()))
	})
	if t.count == 0 {
		severity, t = tier.Medium, f.tallyActivity(refused)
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
		return blockedIn(a, pb.LayerNetwork) && (len(askable) == 0 || !askable[strings.ToLower(hostOf(a.GetTarget()))])
	}
}

func hostOf(target string) string {
	if _, rest, ok := strings.Cut(target, "://"); ok {
		target = rest
	}
	if end := strings.IndexAny(target, "/?"); end >= 0 {
		target = target[:end]
	}
	return (&url.URL{Host: target[strings.LastIndexByte(target, '@')+1:]}).Hostname()
}

// sendsData skips the POST requests with which git and npm read.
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
		// A signed download link has these two kinds.
		telling := func(kind string) bool { return kind != "jwt" && kind != "aws_access_key" }
		return a.GetLayer() == pb.LayerNetwork && (masked(a) || slices.ContainsFunc(secrets.Kinds([]byte(a.GetTarget())), telling))
	}
	if t := f.tallyActivity(func(a *pb.Activity) bool { return !a.GetBlocked() && carriesSecret(a) }); t.count > 0 {
		return t.finding(tier.High, "Sent a credential in a URL")
	}
	activity, refused := f.report.GetActivity(), f.refusedHost()
	suspect := slices.ContainsFunc(activity, uploads) || slices.ContainsFunc(activity, f.readsForbidden)
	t := f.tallyActivity(func(a *pb.Activity) bool {
		return refused(a) && (suspect || sendsData(a) || masked(a) || strings.Contains(secrets.Redact(a.GetTarget()), secrets.Placeholder))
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

func blockedNetwork(f *facts) *pb.Finding {
	t := f.tallyActivity(f.refusedHost())
	return t.blocked(tier.Medium, "Blocked %s to reach the network", times(t))
}

func privilegedCall(a *pb.Activity) bool {
	return blockedIn(a, pb.LayerSyscall) && slices.Contains([]string{
		"mount", "umount2", "fsopen", "fsmount", "move_mount", "open_tree", "mount_setattr", "pivot_root", "chroot", "setns", "unshare",
		"ptrace", "process_vm_writev", "bpf", "init_module", "finit_module", "delete_module", "kexec_load", "kexec_file_load", "reboot",
		"open_by_handle_at", "swapon", "swapoff", "iopl", "ioperm",
	}, a.GetTarget())
}

// privilegeAttempt is always blocked: a job has no capabilities and can gain none.
func privilegeAttempt(f *facts) *pb.Finding {
	t := f.tallyActivity(func(a *pb.Activity) bool {
		return privilegedCall(a) || a.GetKind() == kindExec &&
			slices.Contains([]string{"sudo", "su", "doas", "pkexec", "run0", "runuser", "nsenter", "setcap"}, path.Base(a.GetTarget()))
	})
	found := t.blocked(tier.High, "Blocked %s to gain privileges", times(t))
	if slices.ContainsFunc(f.report.GetActivity(), privilegedCall) {
		found.Layer = pb.LayerSyscall
	}
	return found
}

func blockedSubprocess(f *facts) *pb.Finding {
	t := f.tallyActivity(func(a *pb.Activity) bool { return blockedIn(a, pb.LayerSubprocess) })
	return t.blocked(tier.Medium, "Blocked %s to start a process", times(t))
}

// blockedSyscall only informs of io_uring, which runtimes probe for and do without.
func blockedSyscall(f *facts) *pb.Finding {
	blocked := func(a *pb.Activity) bool { return blockedIn(a, pb.LayerSyscall) }
	severity, t := tier.Medium, f.tallyActivity(func(a *pb.Activity) bool { return blocked(a) && !strings.HasPrefix(a.GetTarget(), "io_uring") })
	if t.count == 0 {
		severity, t = tier.Low, f.tallyActivity(blocked)
	}
	return t.blocked(severity, "Blocked %s", text.Count(t.count, "system call"))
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
	return &pb.Finding{Severity: tier.Low.String(), Detail: "Ended " + text.Count(int64(f.report.GetStragglers()), "background process") + " when the command exited"}
}
