// Package testkit gives tests the real runtimes and programs. Only tests and
// loadtest import it. Whatever is missing is set up, and fails the test if it cannot be.
package testkit

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"testing"

	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/lockfile"
	"github.com/airlock/airlock/internal/runtimes"
)

// Runtimes returns the paths of the named runtimes, or of all. The guest is
// built from the checkout, once for each test program. AIRLOCK_RUNTIMES_ONNX
// names another ONNX Runtime, such as a CUDA build.
func Runtimes(t testing.TB, names ...runtimes.Name) config.Runtimes {
	t.Helper()
	paths := config.Runtimes{ONNX: os.Getenv("AIRLOCK_RUNTIMES_ONNX")}
	if err := runtimes.Resolve(context.Background(), &paths, os.Stderr, names...); err != nil {
		t.Fatal(err)
	}
	return paths
}

// Binary returns the checkout's bin/airlock, up to date and with the guest beside it.
// A test that runs under the race detector gets a program that does too.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := Build()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

// Build is Binary for a program that is not a test.
var Build = sync.OnceValues(func() (string, error) {
	bin := filepath.Join(runtimes.SourceDir(), "bin")
	flags := map[string][]string{}
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		bin, flags["airlock"] = filepath.Join(bin, "race"), []string{"-race"}
	}
	if err := os.MkdirAll(bin, 0o755); err != nil {
		return "", err
	}
	// Packages are tested side by side; the later ones find nothing to link.
	lock, err := lockfile.Wait(context.Background(), filepath.Join(bin, ".lock"))
	if err != nil {
		return "", err
	}
	defer func() { _ = lock.Close() }()
	for program, cgo := range map[string]string{"airlock": "1", "airlock-guest": "0"} {
		cmd := exec.Command("go", slices.Concat([]string{"build"}, flags[program], []string{"-o", bin + "/", "./cmd/" + program})...)
		cmd.Dir = runtimes.SourceDir()
		cmd.Env = append(startEnv[:len(startEnv):len(startEnv)], "CGO_ENABLED="+cgo)
		if out, err := cmd.CombinedOutput(); err != nil {
			return "", fmt.Errorf("build %s: %w\n%s", program, err, out)
		}
	}
	return filepath.Join(bin, "airlock"), nil
})

// startEnv predates any test's change to HOME, which would hide Go's caches.
var startEnv = os.Environ()
