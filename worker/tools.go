//go:build linux

package worker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"sync"

	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/worker/internal/session"
	"github.com/airlock/airlock/worker/internal/settings"
	"github.com/airlock/airlock/worker/internal/upper"
)

// npmCopy is where a job finds npm's settings if their usual place is denied.
const npmCopy = ".config/npm/npmrc"

func (p plan) npmDenied() bool {
	_, denied := p.mounts.Denied(filepath.Join(p.home, policy.NpmSettings))
	return denied && p.mounts.Settings[policy.NpmSettings] != ""
}

// copySettings is done for each job, so that it sees the host's changes.
func (p plan) copySettings() (string, error) {
	files := maps.Clone(p.mounts.Settings)
	if len(files) == 0 {
		return "", nil
	}
	if p.npmDenied() {
		files[npmCopy] = files[policy.NpmSettings]
		delete(files, policy.NpmSettings)
	}
	dir, err := settings.Copy(filepath.Join(p.agentDir, "settings"), files)
	if err != nil {
		return "", fmt.Errorf("copy the user's settings: %w", err)
	}
	return dir, nil
}

func (p plan) settingsEnv() []string {
	if !p.npmDenied() {
		return nil
	}
	return []string{"npm_config_userconfig=" + filepath.Join(p.cacheMount(), npmCopy)}
}

// below names what shows through the agent's cache: the user's settings and downloads. So the agent's own files win.
func (p plan) below() map[string]string {
	below := map[string]string{}
	if p.settings != "" {
		below[p.cacheMount()] = p.settings
	}
	for name, dir := range p.mounts.Caches {
		below[filepath.Join(p.cacheMount(), name)] = dir
	}
	return below
}

// inCache reports whether what a job writes in a mount belongs in the agent's cache.
func (p plan) inCache(mount string) bool {
	name, err := filepath.Rel(p.cacheMount(), mount)
	return err == nil && (name == "." || p.mounts.Caches[name] != "") && !slices.Contains(p.roots, mount)
}

// spoolNested spools what a job wrote over one of the host's downloads, as a change to the whole cache.
func (c *collector) spoolNested(mount string, stream io.Reader) error {
	name, err := filepath.Rel(c.plan.cacheMount(), mount)
	if err != nil {
		return err
	}
	nested, nesting := io.Pipe()
	var writing sync.WaitGroup
	writing.Go(func() { _ = nesting.CloseWithError(upper.Nest(nesting, stream, name)) }) // it cannot fail
	err = c.spool(mount, nested)
	_ = nested.Close() // likewise
	writing.Wait()
	return err
}

// keepCache adds what the job wrote in HOME to the agent's cache.
func (w *worker) keepCache(ctx context.Context, p plan, written *collector, j *record.Job) (err error) {
	for _, mount := range slices.Sorted(maps.Keys(written.spools)) {
		if p.inCache(mount) {
			err = errors.Join(err, session.CacheOf(p.agentDir).Keep(ctx, w.store.SpoolFile(written.spools[mount]), j, w.lookup(ctx)))
		}
	}
	return err
}
