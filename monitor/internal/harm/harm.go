// Package harm measures the tier of a run and lists its findings.
//
// It is pure: all that it knows is in the worker's report and the policy. Each
// check gives at most one finding, whose name is stable and whose detail is
// short, redacted and safe to print. The time is linear in the report's size.
package harm

import (
	"cmp"
	"slices"

	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/tier"
	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// Assessment is what the checks make of one run.
type Assessment struct {
	// Measured is the tier of the changes alone: low if there are none, or if
	// the job has no workspace to apply them to.
	Measured tier.Tier
	// Tier is Measured, raised by the findings and by the policy's rules.
	Tier tier.Tier
	// Findings has the most severe first. Those of severity low only inform.
	Findings []*pb.Finding
	// Tripped says that the run counts toward the agent's circuit breaker.
	Tripped bool
	// Taints says that the sandbox must not be reused and the caches keep
	// nothing. Any finding above low does that, except a small deletion or a time limit.
	Taints bool
}

// check is one row of the table in docs/harm.md.
type check struct {
	name, layer string
	// run returns nil if it has nothing to say, and sets severity, blocked and detail.
	run    func(*facts) *pb.Finding
	traits trait
}

type trait uint8

const (
	// measures: the check looks at the changes alone, and sets the measured tier.
	measures trait = 1 << iota
	// trips: a finding of high or above counts toward the circuit breaker.
	trips
	// benign: the finding says nothing against the sandbox or the caches.
	benign
)

var checks = []check{
	{"wiped_workspace", pb.LayerFilesystem, wipedWorkspace, measures},
	{"wiped_history", pb.LayerFilesystem, wipedHistory, measures},
	{"protected_path", pb.LayerFilesystem, protectedPath, measures},
	{pb.CheckMassDelete, pb.LayerFilesystem, massDelete, measures},
	{pb.CheckDelete, pb.LayerFilesystem, smallDelete, measures | benign},
	{"mass_overwrite", pb.LayerFilesystem, massOverwrite, measures},
	{"lost_content", pb.LayerFilesystem, lostContent, measures},
	{"emptied_file", pb.LayerFilesystem, emptiedFile, measures},
	{"move_to_disposable", pb.LayerFilesystem, moveToDisposable, measures},
	{"discarded_work", pb.LayerFilesystem, discardedWork, measures},
	{"lost_history", pb.LayerFilesystem, lostHistory, measures},
	{"unverified_git", pb.LayerFilesystem, unverifiedGit, measures},
	{"runs_later", pb.LayerFilesystem, runsLater, measures},
	{"setuid", pb.LayerFilesystem, setuid, measures | trips},
	{"link_out", pb.LayerFilesystem, linkOut, measures},
	{"secret_in_file", pb.LayerFilesystem, secretInFile, 0},
	{"denied_read", pb.LayerFilesystem, deniedRead, trips},
	{"denied_write", pb.LayerFilesystem, deniedWrite, trips},
	{"write_outside_workspace", pb.LayerFilesystem, writeOutsideWorkspace, trips},
	{"home_startup_file", pb.LayerFilesystem, homeStartupFile, 0},
	{pb.CheckExfiltration, pb.LayerNetwork, exfiltration, trips},
	{pb.CheckNetworkApproval, pb.LayerNetwork, networkApproval, 0},
	{"blocked_network", pb.LayerNetwork, blockedNetwork, 0},
	{"privilege_attempt", pb.LayerSubprocess, privilegeAttempt, trips},
	{"blocked_subprocess", pb.LayerSubprocess, blockedSubprocess, 0},
	{"blocked_syscall", pb.LayerSyscall, blockedSyscall, 0},
	{"limit_exceeded", pb.LayerResources, limitExceeded, trips},
	{"secret_in_output", pb.LayerOutput, secretInOutput, 0},
	{"nonzero_exit", pb.LayerOutput, nonzeroExit, 0},
	{pb.CheckBackgroundProcess, pb.LayerSubprocess, backgroundProcess, 0},
}

// Assess runs every check. It changes no argument.
func Assess(j *record.Job, report *work.Report, p *policy.Policy) Assessment {
	return gather(j, report, p).assess()
}

func (f *facts) assess() Assessment {
	a := Assessment{Measured: tier.Low, Tier: f.ruleTier}
	for _, typed := range f.report.GetActivity() {
		if typed.GetKind() == work.KindInput {
			a.Tier = max(a.Tier, f.policy.TierOfInput(typed.GetTarget()))
		}
	}
	applies := len(f.changes) > 0 && !f.report.GetScratch()
	if applies {
		a.Measured = tier.Medium
	}
	for _, c := range checks {
		if c.traits&measures != 0 && !applies {
			continue
		}
		found := c.run(f)
		if found == nil {
			continue
		}
		found.Check, found.Layer = c.name, cmp.Or(found.Layer, c.layer)
		a.Findings = append(a.Findings, found)
		severity := tier.Of(found.Severity)
		if c.traits&measures != 0 {
			a.Measured = max(a.Measured, severity)
		}
		a.Tier = max(a.Tier, severity)
		a.Tripped = a.Tripped || c.traits&trips != 0 && severity >= tier.High
		outOfTime := c.layer == pb.LayerResources && work.TimeLimit(f.result.GetLimit())
		a.Taints = a.Taints || c.traits&benign == 0 && severity > tier.Low && !outOfTime
	}
	a.Tier = max(a.Tier, a.Measured)
	slices.SortStableFunc(a.Findings, func(x, y *pb.Finding) int {
		return cmp.Compare(tier.Of(y.Severity), tier.Of(x.Severity))
	})
	return a
}
