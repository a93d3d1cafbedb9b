package registry

import (
	"context"
	"crypto/sha256"
	"fmt"
)

const keyPrefix = "airlock.keys."

// Claim is what an idempotency key stands for.
type Claim struct {
	Job string `json:"job"`
	// Request is a hash of what was asked, to catch a key that is used again for something else.
	Request string `json:"request"`
}

// ClaimKey binds an agent's idempotency key if it is free, and returns what it is bound to.
func (r *Registry) ClaimKey(ctx context.Context, agent, key string, claim Claim) (Claim, error) {
	subject := fmt.Sprintf("%s%s.%x", keyPrefix, agent, sha256.Sum256([]byte(key)))
	return update(ctx, r, r.keys, subject, func(stored *Claim) error {
		if stored.Job != "" {
			return errKeep
		}
		*stored = claim
		return nil
	})
}
