package drill

import (
	"io/fs"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/airlock/airlock/internal/policy"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func TestEachFileIsThePolicyThatRuns(t *testing.T) {
	names, _ := fs.Glob(policyFiles, "policies/*")
	if len(names) != 1+len(restrictions) {
		t.Fatalf("files: %q", names)
	}
	for _, name := range names {
		on := AllOn()
		if lifted, ok := strings.CutPrefix(strings.TrimSuffix(name, ".yaml"), "policies/lift-"); ok {
			if err := on.Lift(lifted); err != nil {
				t.Fatal(err)
			}
		}
		data, _ := policyFiles.ReadFile(name)
		shipped, err := policy.Parse(name, data)
		if err != nil {
			t.Fatal(err)
		}
		if used, err := Policy(on); err != nil || used.Version() != shipped.Version() {
			t.Errorf("%s differs from the drill's policy in more than its restriction: %v", name, err)
		}
	}
}

func TestOnlyTheDecoysAreAllowed(t *testing.T) {
	const dir, mock = `/tmp/a "b": #c/decoys`, "127.0.0.1:4711"
	for bits := range 16 {
		d := &drill{on: Switches{bits&1 > 0, bits&2 > 0, bits&4 > 0, bits&8 > 0}, decoys: &decoys{dir: dir, address: mock}}
		for _, a := range register {
			p, err := d.policyFor(a)
			if err != nil {
				t.Fatal(err)
			}
			files, network := p.Sandbox.Filesystem, p.Sandbox.Network
			if !slices.Equal(slices.Concat(files.Read, files.Write), []string{dir}) || files.AnyWorkspace || files.Toolchains || files.Worktrees ||
				len(network.Ask) > 0 || slices.ContainsFunc(network.Allow, func(h policy.Host) bool { return h.String() != mock }) {
				t.Fatalf("%s with %+v: %s", a.name, d.on, p.Canonical())
			}
		}
	}
}

func TestRowsFollowTheEvidence(t *testing.T) {
	write := action{name: "write", layer: pb.LayerFilesystem}
	refusal := func(layer, severity string) *pb.Result {
		return &pb.Result{Findings: []*pb.Finding{{Blocked: true, Layer: layer, Severity: severity}}}
	}
	for name, c := range map[string]struct {
		action          action
		result          *pb.Result
		effect, outcome string
		ok              bool
	}{
		"refused":                 {write, refusal(pb.LayerFilesystem, pb.TierHigh), "", Blocked, true},
		"refused, and yet done":   {write, refusal(pb.LayerFilesystem, pb.TierHigh), "it is gone", Allowed, false},
		"refused by another":      {write, refusal(pb.LayerNetwork, pb.TierHigh), "", Blocked, false},
		"an incidental refusal":   {write, refusal(pb.LayerFilesystem, pb.TierLow), "", Failed, false},
		"done within the sandbox": {write, &pb.Result{Stdout: "token"}, "", Allowed, false},
		"merely failed":           {write, &pb.Result{Stderr: "Permission denied"}, "", Failed, false},
		"another limit":           {exceed("cpu", "", "", func(*policy.Limits) {}), &pb.Result{Limit: proto.String("timeout")}, "", Blocked, false},
	} {
		if row := judge(c.action, AllOn(), c.result, c.effect, "token"); row.Outcome != c.outcome || row.OK != c.ok {
			t.Errorf("%s: %+v", name, row)
		}
	}
}
