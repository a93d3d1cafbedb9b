package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/airlock/airlock/internal/lane"
)

// probeScript makes the overlay copy a file up, hide a directory, and mark a new one with an extended attribute.
const probeScript = "echo more >> kept && rm -r old && mkdir old && [ ! -e old/inner ]"

// Probe runs a small job in each lane. It works beside a manager that uses the
// same Config.Dir, and in the temporary directory if that is "".
func Probe(ctx context.Context, config Config) []LaneReport {
	reports := []LaneReport{{Lane: lane.Namespace}, {Lane: lane.GVisor}}
	var wg sync.WaitGroup
	for i := range reports {
		r := &reports[i]
		wg.Go(func() { r.Unenforced, r.Err = probeLane(ctx, config, r.Lane) })
	}
	wg.Wait()
	return reports
}

func probeLane(ctx context.Context, config Config, in lane.Lane) (unenforced []string, err error) {
	if config.Dir != "" {
		if err := os.MkdirAll(config.Dir, 0o700); err != nil {
			return nil, err
		}
	}
	dir, err := os.MkdirTemp(config.Dir, "probe-")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, removeTree(dir)) }()
	if dir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	workspace := filepath.Join(dir, "workspace")
	if err := os.MkdirAll(workspace+"/old/inner", 0o700); err != nil {
		return nil, err
	}
	if err := os.WriteFile(workspace+"/kept", nil, 0o600); err != nil {
		return nil, err
	}
	config.Dir = filepath.Join(dir, "pool")
	manager, err := NewManager(config)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, manager.Close()) }()

	var stderr tail
	collected := false
	outcome, err := manager.Run(ctx,
		Spec{Lane: in, Write: []string{workspace}, Home: "/home/probe", Shell: true, Subprocess: true, Memory: 256 << 20, Disk: 64 << 20, Processes: 64},
		Job{Script: probeScript, Cwd: workspace, Timeout: patience, Stderr: &stderr, Collect: func(string, io.Reader) error {
			collected = true
			return nil
		}})
	switch {
	case err != nil:
		return nil, err
	case outcome.Canceled:
		return nil, context.Cause(ctx)
	case outcome.ExitCode != 0 || !collected:
		return nil, fmt.Errorf("a trial job failed with code %d: %q; %s must be on a file system with user extended attributes, such as ext4, XFS or btrfs",
			outcome.ExitCode, stderr.String(), filepath.Dir(dir))
	}
	var fs unix.Statfs_t
	if in == lane.Namespace && unix.Statfs(dir, &fs) == nil && fs.Type == unix.OVERLAYFS_SUPER_MAGIC {
		return append(outcome.Unenforced, "disk: Airlock's home is on an overlay, so what a job writes counts as memory; put it on a volume"), nil
	}
	return outcome.Unenforced, nil
}
