package runtimes

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
)

const (
	gvisorModule  = "gvisor.dev/gvisor"
	gvisorVersion = "v0.0.0-20261203234649-79e94b173005"
	gvisorSum     = "h1:UB7BjhvxLhMJ5tJnSIZvt4OlcQriSEV1LICkQB7H2yE="
	gvisorDir     = "gvisor-20261203-8"
	// goToolchain is the Go that gVisor needs; any recent go command fetches it.
	goToolchain = "go1.27.3"
	// GVisorSource names the module that runsc is built from. Being patched, the program does not name it itself.
	GVisorSource = gvisorModule + "@" + gvisorVersion
)

// gvisorHelpers are the freestanding C programs that runsc expects in gvisor-bin.
var gvisorHelpers = map[string]string{
	"gvisor-sentry-prewarmer": "runsc/prewarmer/prewarmer.c",
	"runsc-fd-parking":        "runsc/fdparking/fdparking.c",
	"gvisor-proc-umounter":    "runsc/procumounter/procumounter.c",
}

var errNoGo = errors.New("it is built with Go, which is not on PATH; install Go, or use Airlock's release archive")

// gvisor is built from source, because distributions ship a runsc without systrap.
type gvisor struct{}

func (gvisor) find() string    { return installed(gvisorDir, "runsc") }
func (gvisor) needs() []string { return unless("gcc", "gcc", "libc6-dev") }

func (gvisor) install(ctx context.Context, progress io.Writer) error {
	if onPath("go") == "" {
		return errNoGo
	}
	return build(gvisorDir, func(partial string) error {
		say(progress, "fetching gVisor's source with go")
		source, err := gvisorSource(ctx, partial)
		if err != nil {
			return err
		}
		bin, patched := filepath.Join(partial, "gvisor-bin"), filepath.Join(partial, "source")
		if err := errors.Join(os.MkdirAll(bin, 0o755), patchGVisor(source, patched)); err != nil {
			return err
		}
		// Go's build cache makes a second attempt resume the first.
		say(progress, "building gVisor (about two minutes)")
		if _, err := run(ctx, patched, goEnv("GOBIN="+partial, "GOGC=300"), "go", "install", "-trimpath", "-gcflags=all=-dwarf=false", "-ldflags=-w",
			"-buildvcs=false", "-mod=readonly", "./runsc", "./runsc/cmd/sentry"); err != nil {
			return err
		}
		if err := os.Rename(filepath.Join(partial, "sentry"), filepath.Join(bin, "gvisor_sentry")); err != nil {
			return err
		}
		for name, file := range gvisorHelpers {
			if _, err := run(ctx, source, nil, "gcc", "-O2", "-static", "-nostdlib", "-ffreestanding",
				"-fno-stack-protector", "-fno-builtin", "-o", filepath.Join(bin, name), file); err != nil {
				return err
			}
		}
		return os.RemoveAll(patched)
	})
}

// gvisorSource returns the directory of the module, once its checksum is the
// pinned one. The module's own go.sum pins what it depends on.
func gvisorSource(ctx context.Context, dir string) (string, error) {
	out, err := run(ctx, dir, goEnv(), "go", "mod", "download", "-json", GVisorSource)
	if err != nil {
		return "", err
	}
	var module struct{ Dir, Sum string }
	if err := json.Unmarshal(out, &module); err != nil {
		return "", fmt.Errorf("read the answer of 'go mod download': %w", err)
	}
	if module.Sum != gvisorSum {
		return "", fmt.Errorf("%s has checksum %s, not the pinned %s; check GOPROXY", gvisorModule, module.Sum, gvisorSum)
	}
	return module.Dir, nil
}

// goEnv builds static programs for this machine.
func goEnv(more ...string) []string {
	return append([]string{"GOTOOLCHAIN=" + goToolchain, "CGO_ENABLED=0", "GOOS=", "GOARCH=", "GOWORK=off"}, more...)
}
