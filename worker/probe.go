//go:build linux

package worker

import (
	"context"
	"os"
	"path/filepath"
	"strings"

	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/worker/internal/sandbox"
)

// Probe runs a job in each lane, and reports what each cannot enforce on this host, or why it does
// not work at all. It works on the file system that jobs will use, and leaves nothing there.
func Probe(ctx context.Context, cfg *config.Config, report func(lane, unenforced string, err error)) {
	dir := cfg.Worker.RunDir
	for _, err := os.Stat(dir); os.IsNotExist(err); _, err = os.Stat(dir) {
		dir = filepath.Dir(dir)
	}
	for _, lane := range sandbox.Probe(ctx, sandboxConfig(cfg, dir)) {
		report(string(lane.Lane), strings.Join(lane.Unenforced, "; "), lane.Err)
	}
}
