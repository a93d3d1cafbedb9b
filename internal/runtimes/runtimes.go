// Package runtimes finds and installs the programs and libraries that Airlock runs.
//
// What is fetched is pinned by version and checksum, comes through the ordinary
// clients (npm, go, apt-get), and lands in a cache that all homes share. A
// directory appears there by a rename, only once it is complete, so finding a
// runtime costs a stat. Installs of one runtime exclude each other, and an
// interrupted one keeps its finished steps.
package runtimes

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/lockfile"
)

// Name is a runtime, spelled as its key under "runtimes" in the configuration.
type Name string

// The runtimes, and what their paths name.
const (
	ONNX       Name = "onnx"       // libonnxruntime.so.1
	Runsc      Name = "runsc"      // runsc, with gvisor-bin beside it
	Bwrap      Name = "bwrap"      // bubblewrap
	Redis      Name = "redis"      // redis-server or valkey-server
	ClickHouse Name = "clickhouse" // libchdb.so
	Guest      Name = "guest"      // airlock-guest, static, matching this program
)

// All returns every runtime.
func All() []Name { return []Name{Bwrap, Redis, ONNX, ClickHouse, Runsc, Guest} }

// Field returns where paths keeps this runtime.
func (n Name) Field(paths *config.Runtimes) *string {
	return map[Name]*string{
		ONNX: &paths.ONNX, Runsc: &paths.Runsc, Bwrap: &paths.Bwrap,
		Redis: &paths.Redis, ClickHouse: &paths.ClickHouse, Guest: &paths.Guest,
	}[n]
}

// A source is one way in which runtimes arrive.
type source interface {
	// find returns the path of a finished install, or "".
	find() string
	// needs returns the Debian packages that install requires and this host lacks.
	needs() []string
	install(ctx context.Context, progress io.Writer) error
}

var sources = map[Name]source{
	ONNX: onnxRuntime, ClickHouse: chdb, Runsc: gvisor{}, Bwrap: bubblewrap{}, Redis: redis{}, Guest: guest{},
}

// Find returns the path of a runtime that is present, or "". It installs nothing.
func Find(name Name) string { return sources[name].find() }

// Ensure returns the path of a runtime, installing it first if need be, and
// ignoring the configuration. It writes to progress, which may be nil, only
// when there is work to do.
func Ensure(ctx context.Context, name Name, progress io.Writer) (string, error) {
	var paths config.Runtimes
	err := Resolve(ctx, &paths, progress, name)
	return *name.Field(&paths), err
}

// Resolve fills in paths for the named runtimes, or for all if none is named.
// A path that is already set wins, and only has to exist. If system packages
// are missing and this user may not install them, the error holds the one
// command that installs them all. Any other failure leaves that one path empty
// and does not stop the rest.
func Resolve(ctx context.Context, paths *config.Runtimes, progress io.Writer, names ...Name) error {
	if len(names) == 0 {
		names = All()
	}
	if progress == nil {
		progress = io.Discard
	}
	var missing []Name
	var packages []string
	var errs []error
	for _, name := range names {
		path := name.Field(paths)
		if *path != "" {
			if _, err := os.Stat(*path); err != nil {
				errs = append(errs, fmt.Errorf("runtimes.%s: %w; correct that setting or remove it", name, err))
			}
		} else if *path = Find(name); *path == "" {
			missing = append(missing, name)
			packages = append(packages, sources[name].needs()...)
		}
	}
	if len(missing) > 0 && runtime.GOOS != "linux" {
		return fmt.Errorf("%s is set up only on Linux; on %s, name your own with AIRLOCK_RUNTIMES_%s",
			missing[0], runtime.GOOS, strings.ToUpper(string(missing[0])))
	}
	slices.Sort(packages)
	if err := installPackages(ctx, slices.Compact(packages), progress); err != nil {
		return errors.Join(append(errs, err)...)
	}
	// Side by side, so that the downloads pass while gVisor is compiled.
	failures, shared := make([]error, len(missing)), logWriter{log.New(progress, "", 0)}
	var installing sync.WaitGroup
	for i, name := range missing {
		installing.Go(func() {
			var err error
			if *name.Field(paths), err = install(ctx, name, shared); err != nil {
				failures[i] = fmt.Errorf("set up %s: %w", name, err)
			}
		})
	}
	installing.Wait()
	return errors.Join(append(errs, failures...)...)
}

// logWriter lets several goroutines write lines to one writer.
type logWriter struct{ *log.Logger }

func (w logWriter) Write(line []byte) (int, error) {
	return len(line), w.Output(0, string(line))
}

func install(ctx context.Context, name Name, progress io.Writer) (string, error) {
	lock, err := lockCache(ctx, string(name), progress)
	if err != nil {
		return "", err
	}
	defer func() { _ = lock.Close() }()
	if Find(name) == "" {
		err = sources[name].install(ctx, progress)
	}
	return Find(name), err
}

// CacheDir returns the directory that holds the runtimes, or "" if the
// environment names neither a cache nor a home.
func CacheDir() string {
	dir, err := os.UserCacheDir()
	if err != nil {
		return ""
	}
	return filepath.Join(dir, "airlock")
}

func lockCache(ctx context.Context, name string, progress io.Writer) (*os.File, error) {
	if CacheDir() == "" {
		return nil, fmt.Errorf("no place to keep %s: set XDG_CACHE_HOME or HOME to an absolute path", name)
	}
	if err := os.MkdirAll(CacheDir(), 0o755); err != nil {
		return nil, fmt.Errorf("%w; set XDG_CACHE_HOME to a directory that you may write", err)
	}
	path := filepath.Join(CacheDir(), "."+name+".lock")
	if lock, err := lockfile.Try(path); err == nil {
		return lock, nil
	}
	say(progress, "waiting for another set-up of %s", name)
	return lockfile.Wait(ctx, path)
}

// executableDir is where a release keeps the guest and its bundled runtimes.
func executableDir() string {
	exe, err := os.Executable()
	if err != nil {
		return ""
	}
	return filepath.Dir(exe)
}

// installed looks for dir/file in the release, then in the cache.
func installed(dir, file string) string {
	for _, root := range []string{filepath.Join(executableDir(), "runtimes"), CacheDir()} {
		if path := filepath.Join(root, dir, file); filepath.IsAbs(path) && exists(path) {
			return path
		}
	}
	return ""
}

// build has fill complete a temporary directory, and renames it to dir in the
// cache. What an interrupted attempt left there is kept for fill to reuse.
func build(dir string, fill func(partial string) error) error {
	partial := filepath.Join(CacheDir(), "."+dir+".partial")
	if err := os.MkdirAll(partial, 0o755); err != nil {
		return err
	}
	if err := fill(partial); err != nil {
		return err
	}
	sums, err := checksums(partial)
	if err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(partial, sumsFile), []byte(sums), 0o644); err != nil {
		return err
	}
	final := filepath.Join(CacheDir(), dir)
	if err := os.RemoveAll(final); err != nil {
		return err
	}
	return os.Rename(partial, final)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func say(progress io.Writer, format string, args ...any) {
	_, _ = fmt.Fprintf(progress, "airlock: "+format+"\n", args...)
}

// run returns a program's standard output. Its error ends with the program's last words.
func run(ctx context.Context, dir string, env []string, argv ...string) ([]byte, error) {
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Dir = dir
	cmd.Env = append(cmd.Environ(), env...)
	cmd.WaitDelay = time.Second
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if ctx.Err() != nil {
		return nil, fmt.Errorf("%s: %w; 'airlock setup' carries on from here", argv[0], ctx.Err())
	}
	if err != nil {
		words := bytes.TrimSpace(append(out, stderr.Bytes()...))
		return nil, fmt.Errorf("%s: %w\n%s", strings.Join(argv, " "), err, words[max(0, len(words)-2000):])
	}
	return out, nil
}
