//go:build !linux

package worker

import (
	"context"
	"errors"

	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/node"
)

var errNotLinux = errors.New("sandboxes need Linux; on this system, set AIRLOCK_URL to an Airlock that runs elsewhere")

// Start fails: a worker needs Linux.
func Start(context.Context, *node.Link) (stop func(), err error) { return nil, errNotLinux }

// Probe reports that no lane works.
func Probe(_ context.Context, _ *config.Config, report func(lane, unenforced string, err error)) {
	report("any", "", errNotLinux)
}
