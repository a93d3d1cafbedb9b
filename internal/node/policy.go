package node

import (
	"context"

	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/registry"
)

// PolicyOutcome is what EnsurePolicy did.
type PolicyOutcome string

// The outcomes, as `airlock init --json` prints them.
const (
	PolicyInstalled PolicyOutcome = "installed"
	PolicyChanged   PolicyOutcome = "changed"
	PolicyKept      PolicyOutcome = "kept"
)

// EnsurePolicy returns an agent's policy. An agent without one gets the coding preset, with more paths.
// With alone, one person decides the critical jobs that needed two.
func (n *Node) EnsurePolicy(ctx context.Context, agent string, more policy.Filesystem, alone bool) (*policy.Policy, PolicyOutcome, error) {
	account, err := n.Registry.Account(ctx, agent)
	if err != nil {
		return nil, "", err
	}
	outcome := PolicyInstalled
	if len(account.Policy) > 0 {
		outcome = PolicyChanged
		if p, err := policy.Parse("the policy of "+agent, account.Policy); err != nil || !alone || p.Approvals.Critical != policy.GateTwo {
			return p, PolicyKept, err
		}
	}
	p, err := n.Registry.RewritePolicy(ctx, agent, func(account registry.Account) (source []byte, err error) {
		if len(account.Policy) > 0 {
			source, err = n.Policies.Written(account)
		} else {
			source, err = policy.Coding(agent, more)
		}
		if alone && err == nil {
			return policy.Confirm(source)
		}
		return source, err
	})
	return p, outcome, err
}
