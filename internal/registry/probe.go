package registry

import (
	"context"
	"fmt"
)

// TryWrite stores an entry that nobody reads. It fills a block, so it needs new space on NATS's disk.
func (r *Registry) TryWrite(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if _, err := r.bus.CoreJS.Publish(ctx, prefix+"probe", make([]byte, 4096)); err != nil {
		return fmt.Errorf("write to NATS: %w", err)
	}
	return nil
}
