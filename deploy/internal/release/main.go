// Command release builds the archive and the Debian package of "./task package",
// from the root of a checkout, and prints their paths. Each holds airlock and
// every runtime, with their licences, and needs no download.
package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"

	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/runtimes"
)

type release struct {
	version, dist string
	quick         bool
}

func main() {
	var r release
	flag.StringVar(&r.version, "version", "", "the release's version (default: from git)")
	flag.StringVar(&r.dist, "dist", "dist", "where the files go")
	flag.BoolVar(&r.quick, "quick", false, "for tests: compress little, and leave this machine's paths in the programs, so that the build cache serves")
	flag.Parse()
	if err := r.build(); err != nil {
		fmt.Fprintln(os.Stderr, "release:", err)
		os.Exit(1)
	}
}

func (r release) build() error {
	if r.version == "" {
		out, err := run(nil, "git", "describe", "--tags", "--always", "--dirty")
		if err != nil {
			return fmt.Errorf("%w; name the version with -version", err)
		}
		r.version = string(bytes.TrimSpace(out))
	}
	if !regexp.MustCompile(`^[A-Za-z0-9.+-]+$`).MatchString(r.version) {
		return fmt.Errorf("version %q cannot be part of a package's name; use one such as v1.2.3", r.version)
	}
	scratch, err := os.MkdirTemp("", "airlock-release-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	root := filepath.Join(scratch, fmt.Sprintf("airlock-%s-%s-%s", r.version, runtime.GOOS, runtime.GOARCH))
	if err := errors.Join(r.fill(root), os.MkdirAll(r.dist, 0o755)); err != nil {
		return err
	}
	if _, err := run(nil, "chmod", "-R", "u+w,go=rX", root); err != nil {
		return err
	}
	for _, pack := range []func(root string) (string, error){r.archive, r.debianPackage} {
		file, err := pack(root)
		if err != nil {
			return err
		}
		if err := writeChecksum(file); err != nil {
			return err
		}
		fmt.Println(file)
	}
	return nil
}

func (r release) archive(root string) (string, error) {
	file, compress := filepath.Join(r.dist, filepath.Base(root)+".tar.gz"), "pigz"
	if r.quick {
		compress += " -0"
	}
	_, err := run(nil, "tar", "--create", "--use-compress-program", compress, "--file", file, "--sort=name",
		"--owner=0", "--group=0", "--numeric-owner", "--directory", filepath.Dir(root), filepath.Base(root))
	return file, err
}

func writeChecksum(file string) error {
	f, err := os.Open(file)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	sum := sha256.New()
	if _, err := io.Copy(sum, f); err != nil {
		return err
	}
	return os.WriteFile(file+".sha256", fmt.Appendf(nil, "%x  %s\n", sum.Sum(nil), filepath.Base(file)), 0o644)
}

func (r release) fill(root string) error {
	var paths config.Runtimes
	if err := runtimes.Resolve(context.Background(), &paths, os.Stderr, runtimes.Runsc, runtimes.ONNX, runtimes.ClickHouse); err != nil {
		return err
	}
	programs := []string{paths.Runsc, filepath.Join(filepath.Dir(paths.Runsc), "gvisor-bin", "gvisor_sentry")}
	for program, cgo := range map[string]string{"airlock": "1", "airlock-guest": "0"} {
		programs = append(programs, filepath.Join(root, program))
		if _, err := run([]string{"CGO_ENABLED=" + cgo}, "go", "build", "-trimpath="+strconv.FormatBool(!r.quick),
			"-ldflags=-s -X main.version="+r.version, "-o", filepath.Join(root, program), "./cmd/"+program); err != nil {
			return err
		}
	}
	trees := map[string]string{"docs": "docs", "systemd": "deploy/systemd", "licenses": "deploy/licenses"}
	for _, path := range []string{paths.Runsc, paths.ONNX, paths.ClickHouse} {
		trees["runtimes/"+filepath.Base(filepath.Dir(path))] = filepath.Dir(path)
	}
	for to, from := range trees {
		if err := os.CopyFS(filepath.Join(root, to), os.DirFS(from)); err != nil {
			return err
		}
	}
	return errors.Join(
		bundle("/usr/bin/bwrap", root, "bwrap/bwrap"),
		bundle("/usr/bin/redis-check-rdb", root, "redis/redis-server"), // it serves under that name
		os.CopyFS(filepath.Join(root, "licenses", "debian", "common-licenses"), os.DirFS("/usr/share/common-licenses")),
		copyFile("LICENSE", root),
		copyFile("deploy/alerts.yaml", filepath.Join(root, "deploy")),
		copyFile("deploy/grafana.json", filepath.Join(root, "deploy")),
		copyLicences(programs, filepath.Join(root, "licenses")),
	)
}

func run(env []string, argv ...string) ([]byte, error) {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env = append(os.Environ(), env...)
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s %s: %w", argv[0], argv[1], err)
	}
	return out, nil
}
