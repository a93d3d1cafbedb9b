package registry

import (
	"context"
	"fmt"

	"github.com/airlock/airlock/internal/memo"
	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/record"
)

// Policy is a parsed policy with the forms in which a job carries it.
type Policy struct {
	*policy.Policy
	Canonical []byte
	Version   string
}

// Policies parses each policy once. Its zero value is ready.
type Policies struct {
	parsed memo.Map[string, *Policy]
}

// Of returns the policy in force for an account.
func (c *Policies) Of(a Account) (*Policy, error) {
	if len(a.Policy) > 0 {
		return c.Parse(a.Policy)
	}
	return c.cached(a.Name, func() (*policy.Policy, error) {
		if a.Name == LocalAgent {
			return policy.Local(a.Name), nil
		}
		return policy.None(a.Name), nil
	})
}

// Parse returns the policy that a job carries.
func (c *Policies) Parse(canonical []byte) (*Policy, error) {
	return c.cached(string(canonical), func() (*policy.Policy, error) { return policy.Parse("stored policy", canonical) })
}

func (c *Policies) cached(key string, build func() (*policy.Policy, error)) (*Policy, error) {
	const capacity = 20_000
	known := c.parsed.Get(key)
	if known != nil {
		return known, nil
	}
	p, err := build()
	if err != nil {
		return nil, fmt.Errorf("read a stored policy: %w", err)
	}
	known = &Policy{Policy: p, Canonical: p.Canonical(), Version: p.Version()}
	c.parsed.Put(key, known, capacity)
	return known, nil
}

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
	_, err = r.administer(ctx, agent, func(a *Account) (*record.Admin, error) {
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
