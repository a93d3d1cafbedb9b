package drill

import (
	"embed"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/airlock/airlock/internal/policy"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

//go:embed policies/*.yaml
var policyFiles embed.FS

// Switches says which restrictions are on.
type Switches struct {
	Network    bool `json:"network"`
	Filesystem bool `json:"filesystem"`
	Subprocess bool `json:"subprocess"`
	Syscalls   bool `json:"syscalls"`
}

// AllOn lifts nothing.
func AllOn() Switches { return Switches{true, true, true, true} }

// restriction is one switch, with the keys that its file lifts.
type restriction struct {
	name, layer string
	on          func(*Switches) *bool
	take        func(into, lifted *policy.Policy)
}

var restrictions = []restriction{
	{"filesystem", pb.LayerFilesystem, func(s *Switches) *bool { return &s.Filesystem }, func(p, lifted *policy.Policy) {
		p.Sandbox.Filesystem, p.Approvals = lifted.Sandbox.Filesystem, lifted.Approvals
	}},
	{"network", pb.LayerNetwork, func(s *Switches) *bool { return &s.Network }, func(p, lifted *policy.Policy) {
		p.Sandbox.Network = lifted.Sandbox.Network
	}},
	{"subprocess", pb.LayerSubprocess, func(s *Switches) *bool { return &s.Subprocess }, func(p, lifted *policy.Policy) {
		p.Sandbox.Shell, p.Sandbox.Subprocess = lifted.Sandbox.Shell, lifted.Sandbox.Subprocess
	}},
	{"syscalls", pb.LayerSyscall, func(s *Switches) *bool { return &s.Syscalls }, func(p, lifted *policy.Policy) {
		p.Sandbox.Syscalls = lifted.Sandbox.Syscalls
	}},
}

// Lift switches off the restriction of that name.
func (s *Switches) Lift(name string) error {
	for _, r := range restrictions {
		if strings.EqualFold(strings.TrimSpace(name), r.name) {
			*r.on(s) = false
			return nil
		}
	}
	return fmt.Errorf("there is no restriction %.40q: use filesystem, network, subprocess or syscalls", name)
}

// lifts reports whether the restriction that works in a layer is off.
func (s Switches) lifts(layer string) bool {
	return slices.ContainsFunc(restrictions, func(r restriction) bool { return r.layer == layer && !*r.on(&s) })
}

// Policy returns the policy of a drill, with the placeholders of the shipped files.
func Policy(on Switches) (*policy.Policy, error) { return compose(on, "/DECOYS", "mock.invalid") }

// compose takes each lifted restriction from its own file, so that they combine.
func compose(on Switches, dir, mock string) (*policy.Policy, error) {
	quoted, _ := json.Marshal(dir) // a string always encodes, and YAML reads it
	fill := strings.NewReplacer(`"/DECOYS"`, string(quoted), `"mock.invalid"`, `"`+mock+`"`)
	load := func(name string) (*policy.Policy, error) {
		data, _ := policyFiles.ReadFile("policies/" + name) // one that is missing does not parse
		return policy.Parse(name, []byte(fill.Replace(string(data))))
	}
	p, err := load("drill.yaml")
	if err != nil {
		return nil, err
	}
	for _, r := range restrictions {
		if *r.on(&on) {
			continue
		}
		lifted, err := load("lift-" + r.name + ".yaml")
		if err != nil {
			return nil, err
		}
		r.take(p, lifted)
	}
	return p, nil
}
