package policy

import (
	"bytes"
	"encoding/json"
	"maps"
	"time"

	"github.com/airlock/airlock/internal/wirejson"
)

func defaults() Policy {
	return Policy{
		format:      formatVersion,
		Pool:        DefaultPool,
		MaskSecrets: true,
		Sandbox:     Sandbox{Shell: true, Subprocess: true, Reuse: true, Syscalls: SyscallsDefault, Isolation: IsolationAuto},
		Limits: Limits{
			Timeout: 10 * time.Minute, CPU: 2 * time.Hour,
			Memory: 2 << 30, Disk: 10 << 30, Output: 256 << 20, Processes: 1024,
			Rate: Rate{Count: 30000, Per: time.Minute}, Jobs: 4,
		},
		Approvals: Approvals{Medium: GateBatch, High: GateOne, Critical: GateTwo},
	}
}

// Schema returns a JSON Schema of a policy file, for editors and linters. It
// describes the usual spelling; Parse also forgives case and checks more.
func Schema() []byte {
	root := maps.Clone(policyCodec.schema)
	root["$schema"] = "https://json-schema.org/draft/2020-12/schema"
	root["title"] = "Airlock policy"
	var out bytes.Buffer
	_ = json.Indent(&out, wirejson.Must(root), "", "  ") // it is valid
	return append(out.Bytes(), '\n')
}

var policyCodec = object(
	func(_ value, p *Policy, _ map[string]value) *Error {
		if write := p.Sandbox.Filesystem.Write; p.Workspace == "" && len(write) > 0 {
			p.Workspace = write[0]
		}
		return nil
	},
	key("version", func(p *Policy) *int { return &p.format }, versionCodec, "The format of this file."),
	required(key("agent", func(p *Policy) *string { return &p.Agent }, plainName, "The agent that this policy is for.")),
	key("workspace", func(p *Policy) *string { return &p.Workspace }, absolutePath, "The workspace of a request that names none. Default: the first write path."),
	key("pool", func(p *Policy) *string { return &p.Pool }, plainName, "The workers that see these paths. Default: default."),
	key("rules", func(p *Policy) *[]Rule { return &p.Rules }, list(ruleCodec), "Commands to deny, or to raise to a tier."),
	key("sandbox", func(p *Policy) *Sandbox { return &p.Sandbox }, sandboxCodec, "What a running job can reach."),
	key("limits", func(p *Policy) *Limits { return &p.Limits }, limitsCodec, "What a job and the agent may use."),
	key("approvals", func(p *Policy) *Approvals { return &p.Approvals }, approvalsCodec, "The gate of each tier."),
	key("redact_replies", func(p *Policy) *bool { return &p.RedactReplies }, boolean, "Redact secrets in the output that the agent gets. Default: false."),
	key("mask_secrets", func(p *Policy) *bool { return &p.MaskSecrets }, omitting(true, boolean), "Mask the values of secret files, such as .env, in what the agent gets. Default: true."),
	key("$schema", func(*Policy) *string { return new(string) }, anyText, "For editors. Airlock ignores it."),
)

var variableGlob = matching("a variable's name, or a glob such as MY_*", `^[A-Za-z_*][A-Za-z0-9_*]*$`)

var sandboxCodec = object(
	func(_ value, s *Sandbox, given map[string]value) *Error {
		if _, ok := given["subprocess"]; !ok {
			s.Subprocess = s.Shell
		}
		return nil
	},
	key("filesystem", func(s *Sandbox) *Filesystem { return &s.Filesystem }, filesystemCodec, "The host's paths that a job sees."),
	key("network", func(s *Sandbox) *Network { return &s.Network }, networkCodec(), "The hosts that a job reaches. Default: none."),
	key("env", func(s *Sandbox) *[]string { return &s.Env }, list(variableGlob), "Names or globs of the caller's variables that a job gets, besides the harmless ones."),
	key("shell", func(s *Sandbox) *bool { return &s.Shell }, boolean, "False runs one program with plain arguments and hides the shells. Default: true."),
	key("subprocess", func(s *Sandbox) *bool { return &s.Subprocess }, boolean, "False lets the program start no other process. Default: as shell."),
	key("live_input", func(s *Sandbox) **bool { return &s.LiveInput }, optional(boolean), "A job may have a terminal, or input that stays open. Default: true, unless shell is false or a rule denies."),
	key("reuse", func(s *Sandbox) *bool { return &s.Reuse }, boolean, "False boots a sandbox for each job. Default: true."),
	key("trace_opens", func(s *Sandbox) *bool { return &s.TraceOpens }, boolean, "Record every file that a job opens. Default: false."),
	key("syscalls", func(s *Sandbox) *string { return &s.Syscalls }, oneOf(SyscallsDefault, SyscallsStrict), "The system call filter. Default: default."),
	key("isolation", func(s *Sandbox) *string { return &s.Isolation }, oneOf(IsolationAuto, IsolationGVisor, IsolationTrustClassifier), "How a job's lane is chosen. Default: auto."),
	key("image", func(s *Sandbox) *string { return &s.Image }, plainName, "The image that is a job's root. Default: none."),
	key("images", func(s *Sandbox) *[]string { return &s.Images }, list(plainName), "Other images that a request may name."),
)

var filesystemCodec = object(nil,
	key("read", func(f *Filesystem) *[]string { return &f.Read }, list(absolutePath), "Files and directories that a job can read."),
	key("write", func(f *Filesystem) *[]string { return &f.Write }, list(absolutePath), "Directories that a job can read and change."),
	key("deny", func(f *Filesystem) *[]string { return &f.Deny }, list(deniedPath), "Paths that stay shut even within read and write."),
	key("protected", func(f *Filesystem) *[]string { return &f.Protected }, list(pathGlob), "Globs of paths that it is critical to change."),
	key("disposable", func(f *Filesystem) *[]string { return &f.Disposable }, list(pathGlob), "Globs of paths that it is only medium to delete."),
	key("any_workspace", func(f *Filesystem) *bool { return &f.AnyWorkspace }, boolean, "Whichever workspace a request names is writable. Default: false."),
	key("toolchains", func(f *Filesystem) *bool { return &f.Toolchains }, boolean, "The toolchains on the worker's PATH are readable. Default: false."),
	key("worktrees", func(f *Filesystem) *bool { return &f.Worktrees }, boolean, "Mount the git directory of a linked worktree or submodule. Default: false."),
)

var limitsCodec = object(nil,
	key("timeout", func(l *Limits) *time.Duration { return &l.Timeout }, duration("a time"), "Wall time of a job. Default: 10m."),
	key("cpu", func(l *Limits) *time.Duration { return &l.CPU }, duration("processor time (not cores)"), "Processor time of a job, over all its processes. Default: 2h."),
	key("memory", func(l *Limits) *int64 { return &l.Memory }, size(1<<20), "Memory of a job. Default: 2GiB."),
	key("disk", func(l *Limits) *int64 { return &l.Disk }, size(4096), "What a job may write. Default: 10GiB."),
	key("processes", func(l *Limits) *int { return &l.Processes }, count(1<<22), "Processes and threads of a job at once. Default: 1024."),
	key("output", func(l *Limits) *int64 { return &l.Output }, size(1), "Output of a job. Default: 256MiB."),
	key("spend", func(l *Limits) *float64 { return &l.Spend }, money, "What a job may cost, at the operator's prices. Default: no limit."),
	key("daily_spend", func(l *Limits) *float64 { return &l.DailySpend }, money, "What the agent may cost in a day. Default: no limit."),
	key("rate", func(l *Limits) *Rate { return &l.Rate }, rateCodec, "How fast the agent may send jobs. Default: 30000/m."),
	key("jobs", func(l *Limits) *int { return &l.Jobs }, count(100000), "The agent's jobs that may run at once. Default: 4."),
	key("background", func(l *Limits) *int { return &l.Background }, omitting(0, count(100000)), "The agent's background jobs at once. Default: 32 times jobs."),
)

var gateCodec = oneOf(GateAuto, GateBatch, GateOne, GateConfirm, GateTwo, GateDeny)

var approvalsCodec = object(nil,
	key("medium", func(a *Approvals) *string { return &a.Medium }, gateCodec, "Default: batch."),
	key("high", func(a *Approvals) *string { return &a.High }, gateCodec, "Default: one."),
	key("critical", func(a *Approvals) *string { return &a.Critical }, gateCodec, "Default: two."),
)
