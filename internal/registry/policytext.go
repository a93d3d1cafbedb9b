package registry

import (
	"context"
	"fmt"

	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/record"
)

// Written returns the policy in force for an account, as its author wrote it where that is known.
func (c *Policies) Written(a Account) ([]byte, error) {
	if a.Role != Agent {
		return nil, fmt.Errorf("%s is a %s, and only agents have policies", a.Name, a.Role)
	}
	p, err := c.Of(a)
	if err != nil {
		return nil, err
	}
	return p.Text([]byte(a.PolicyText)), nil
}

// RewritePolicy installs the text that rewrite makes of an account's policy, and keeps it as it is
// written. rewrite is called again if the account changes meanwhile.
func (r *Registry) RewritePolicy(ctx context.Context, agent string, rewrite func(Account) ([]byte, error)) (p *policy.Policy, err error) {
	_, err = r.administer(ctx, agent, func(a *Account, _ bool) (*record.Admin, error) {
		text, err := rewrite(*a)
		if err != nil {
			return nil, err
		}
		if p, err = policy.Parse("the policy of "+agent, text); err != nil {
			return nil, err
		}
		if p.Agent != agent {
			return nil, fmt.Errorf("the text is a policy for %s, not for %s; install it with 'airlock policy add'", p.Agent, agent)
		}
		return a.setPolicy(p, text)
	})
	return p, err
}
