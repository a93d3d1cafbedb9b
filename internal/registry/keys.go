package registry

import (
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/airlock/airlock/internal/routine"
)

const keyPrefix = "airlock.keys."

// Claim is the job and the request that an idempotency key is bound to.
type Claim struct {
	Job string `json:"job"`
	// Request is a hash of what was asked, to catch a key that is used again for something else.
	Request string `json:"request"`
}

func keySubject(agent, key string) string {
	return fmt.Sprintf("%s%s.%x", keyPrefix, agent, sha256.Sum256([]byte(key)))
}

// Key returns what an agent's idempotency key is bound to, which is nothing if it is free.
func (r *Registry) Key(ctx context.Context, agent, key string) (Claim, error) {
	claim, _, err := read[Claim](ctx, r.keys, keySubject(agent, key))
	return claim, err
}

// keyAge is how long idempotency keys are kept: as long as jobs, within what a stream allows.
func (r *Registry) keyAge() time.Duration { return max(r.cfg.Retention.Jobs, time.Second) }

// RetainKeys makes keys last as long as jobs now do. One that outlived its job would run it again.
func (r *Registry) RetainKeys(ctx context.Context) error {
	cfg, age := r.keys.CachedInfo().Config, r.keyAge()
	if cfg.MaxAge == age {
		return nil
	}
	cfg.MaxAge, cfg.Duplicates = age, min(cfg.Duplicates, age)
	_, err := routine.Retry(ctx, "set how long idempotency keys are kept", func(ctx context.Context) (jetstream.Stream, error) {
		return r.bus.CoreJS.UpdateStream(ctx, cfg)
	})
	return err
}

// ClaimKey binds an agent's idempotency key if it is free, and returns what it is bound to.
func (r *Registry) ClaimKey(ctx context.Context, agent, key string, claim Claim) (Claim, error) {
	return update(ctx, r, r.keys, keySubject(agent, key), func(stored *Claim) error {
		if stored.Job != "" {
			return errKeep
		}
		*stored = claim
		return nil
	})
}
