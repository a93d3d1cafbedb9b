package registry

import (
	"fmt"
	"sync"

	"github.com/airlock/airlock/internal/policy"
)

// Policy is a parsed policy with the forms in which a job carries it.
type Policy struct {
	*policy.Policy
	Canonical []byte
	Version   string
}

// Policies parses each policy once. Its zero value is ready.
type Policies struct {
	mu     sync.Mutex
	parsed map[string]*Policy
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
	c.mu.Lock()
	known := c.parsed[key]
	c.mu.Unlock()
	if known != nil {
		return known, nil
	}
	p, err := build()
	if err != nil {
		return nil, fmt.Errorf("read a stored policy: %w", err)
	}
	known = &Policy{Policy: p, Canonical: p.Canonical(), Version: p.Version()}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.parsed == nil || len(c.parsed) >= capacity {
		c.parsed = map[string]*Policy{}
	}
	c.parsed[key] = known
	return known, nil
}
