package runtimes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// onPath returns the first of the programs that is installed, or "".
func onPath(programs ...string) string {
	for _, program := range programs {
		if path, err := exec.LookPath(program); err == nil {
			return path
		}
	}
	return ""
}

// unless returns packages if program is missing.
func unless(program string, packages ...string) []string {
	if onPath(program) != "" {
		return nil
	}
	return packages
}

// installPackages never calls sudo: a password prompt has no place in a
// command that an agent may have started.
func installPackages(ctx context.Context, packages []string, progress io.Writer) error {
	if len(packages) == 0 {
		return nil
	}
	list := strings.Join(packages, " ")
	if onPath("apt-get") == "" {
		return fmt.Errorf("system packages are missing; install your distribution's equivalents of these Debian packages: %s", list)
	}
	if os.Geteuid() != 0 {
		return fmt.Errorf("system packages are missing, and only root may install them; run this, then try again:\n"+
			"  sudo sh -c 'apt-get update && apt-get install -y --no-install-recommends %s'", list)
	}
	lock, err := lockCache(ctx, "apt", progress)
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	say(progress, "installing %s with apt-get", list)
	env := []string{"DEBIAN_FRONTEND=noninteractive"}
	// One unreachable repository fails the update, though the rest may do.
	_, updateErr := run(ctx, "", env, "apt-get", "update")
	argv := []string{"apt-get", "install", "-y", "--no-install-recommends", "-o", "DPkg::Lock::Timeout=300"}
	if _, err := run(ctx, "", env, append(argv, packages...)...); err != nil {
		return errors.Join(updateErr, err)
	}
	return nil
}

type bubblewrap struct{}

func (bubblewrap) find() string    { return cmp.Or(onPath("bwrap"), installed("bwrap", "bwrap")) }
func (bubblewrap) needs() []string { return []string{"bubblewrap"} }

func (bubblewrap) install(context.Context, io.Writer) error {
	return errors.New("bubblewrap is installed but bwrap is not on PATH; name it with AIRLOCK_RUNTIMES_BWRAP")
}

// redis avoids Debian's redis-server package, which starts a service without a
// password. That package's program is only a link to redis-tools'
// redis-check-rdb, which serves when it is called by the server's name.
type redis struct{}

func (redis) find() string {
	return cmp.Or(onPath("valkey-server", "redis-server"), installed("redis", "redis-server"))
}

func (redis) needs() []string { return unless("redis-check-rdb", "redis-tools") }

func (redis) install(context.Context, io.Writer) error {
	program := onPath("redis-check-rdb")
	if program == "" {
		return errors.New("neither valkey-server nor redis-server is on PATH; name one with AIRLOCK_RUNTIMES_REDIS")
	}
	return build("redis", func(partial string) error {
		link := filepath.Join(partial, "redis-server")
		_ = os.Remove(link)
		return os.Symlink(program, link)
	})
}
