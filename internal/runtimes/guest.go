package runtimes

import (
	"cmp"
	"context"
	"crypto/sha256"
	"debug/buildinfo"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"runtime/debug"
	"slices"
	"sync/atomic"
)

const (
	guestFile           = "airlock-guest"
	checkoutGuestPrefix = "guest-checkout-"
)

// guest must speak this program's protocol, so it comes from the same source:
// it was shipped beside this program, or is built from where this one was.
type guest struct{}

// builtGuest is what this process built. A checkout changes without changing
// its version, so another process's build of it is not trusted to be current.
var builtGuest atomic.Pointer[string]

// ownModule is Airlock's module, which is a dependency of a program that embeds it.
func ownModule() debug.Module {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return debug.Module{}
	}
	for _, dep := range info.Deps {
		if dep.Path+"/internal/runtimes" == reflect.TypeFor[guest]().PkgPath() {
			return *cmp.Or(dep.Replace, dep)
		}
	}
	return info.Main
}

func (guest) find() string {
	own := ownModule()
	if beside := filepath.Join(executableDir(), guestFile); filepath.IsAbs(beside) {
		info, err := buildinfo.ReadFile(beside)
		if err == nil && info.Main.Version == own.Version &&
			slices.Contains(info.Settings, debug.BuildSetting{Key: "CGO_ENABLED", Value: "0"}) {
			return beside
		}
	}
	if own.Sum != "" {
		return installed("guest-"+own.Version, guestFile)
	}
	if path := builtGuest.Load(); path != nil && exists(*path) {
		return *path
	}
	return ""
}

func (guest) needs() []string { return nil }

func (guest) install(ctx context.Context, progress io.Writer) error {
	if onPath("go") == "" {
		return errNoGo
	}
	say(progress, "building the guest")
	own, source := ownModule(), SourceDir()
	compile := func(dir string) error {
		_, err := run(ctx, source, goEnv(), "go", "build", "-buildvcs=false", "-o", filepath.Join(dir, guestFile), "./cmd/"+guestFile)
		return err
	}
	if own.Sum != "" {
		return build("guest-"+own.Version, func(partial string) error {
			if source != "" { // still in the module cache, so its origin need not be reachable
				return compile(partial)
			}
			_, err := run(ctx, partial, goEnv("GOBIN="+partial), "go", "install", own.Path+"/cmd/"+guestFile+"@"+own.Version)
			return err
		})
	}
	if source == "" {
		return errors.New("no " + guestFile + " of this version lies beside airlock, and its source is gone; keep the two programs together")
	}
	sum := sha256.Sum256([]byte(source))
	dir := filepath.Join(CacheDir(), fmt.Sprintf("%s%x", checkoutGuestPrefix, sum[:6]))
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	if err := compile(dir); err != nil {
		return err
	}
	builtGuest.Store(new(filepath.Join(dir, guestFile)))
	return nil
}

// SourceDir returns the root of the module that this program was built from,
// or "" if that is not on this machine.
func SourceDir() string {
	_, file, _, _ := runtime.Caller(0)
	root := filepath.Join(file, "..", "..", "..")
	if !filepath.IsAbs(root) || !exists(filepath.Join(root, "go.mod")) {
		return ""
	}
	return root
}
