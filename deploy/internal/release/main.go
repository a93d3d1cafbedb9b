// Command release builds the archive and the Debian package of "./task package",
// from the root of a checkout, and prints their paths. Each holds airlock and
// every runtime, with their licences, and needs no download.
package main

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"

	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/runtimes"
	"github.com/airlock/airlock/internal/script"
)

type release struct {
	version, dist string
	quick         bool
}

func main() {
	r := &release{}
	flag.StringVar(&r.version, "version", "", "the release's version (default: from git)")
	flag.StringVar(&r.dist, "dist", "dist", "where the files go")
	flag.BoolVar(&r.quick, "quick", false, "for tests: compress little, and leave this machine's paths in the programs, so that the build cache serves")
	flag.Parse()
	script.Main("release", r.build)
}

func (r *release) build() {
	if r.version == "" {
		out, err := exec.Command("git", "describe", "--tags", "--always", "--dirty").CombinedOutput()
		r.version = string(bytes.TrimSpace(out))
		if err != nil {
			script.Check(fmt.Errorf("git describe: %w: %s; name the version with -version", err, r.version))
		}
	}
	if !regexp.MustCompile(`^[A-Za-z0-9.+-]+$`).MatchString(r.version) {
		script.Check(fmt.Errorf("version %q cannot be part of a package's name; use one such as v1.2.3", r.version))
	}
	scratch := script.Must(os.MkdirTemp("", "airlock-release-"))
	defer func() { _ = os.RemoveAll(scratch) }()
	root := filepath.Join(scratch, fmt.Sprintf("airlock-%s-%s-%s", r.version, runtime.GOOS, runtime.GOARCH))
	script.Check(os.MkdirAll(r.dist, 0o755))
	r.fill(root)
	run("chmod", "-R", "u+w,go=rX", root)
	for _, file := range []string{r.archive(root), r.debianPackage(root)} {
		sum := run("env", "--chdir", r.dist, "sha256sum", filepath.Base(file))
		script.Check(os.WriteFile(file+".sha256", []byte(sum+"\n"), 0o644))
		fmt.Println(file)
	}
}

func (r *release) archive(root string) string {
	file, compress := filepath.Join(r.dist, filepath.Base(root)+".tar.gz"), "pigz"
	if r.quick {
		compress += " -0"
	}
	run("tar", "--create", "--use-compress-program", compress, "--file", file, "--sort=name",
		"--owner=0", "--group=0", "--numeric-owner", "--directory", filepath.Dir(root), filepath.Base(root))
	return file
}

func (r *release) fill(root string) {
	var paths config.Runtimes
	script.Check(runtimes.Resolve(context.Background(), &paths, os.Stderr, runtimes.Runsc, runtimes.ONNX, runtimes.ClickHouse))
	programs := []string{paths.Runsc, filepath.Join(filepath.Dir(paths.Runsc), "gvisor-bin", "gvisor_sentry")}
	for program, cgo := range map[string]string{"airlock": "1", "airlock-guest": "0"} {
		programs = append(programs, filepath.Join(root, program))
		run("env", "CGO_ENABLED="+cgo, "go", "build", "-trimpath="+strconv.FormatBool(!r.quick),
			"-ldflags=-s -X main.version="+r.version, "-o", filepath.Join(root, program), "./cmd/"+program)
	}
	trees := map[string]string{"docs": "docs", "systemd": "deploy/systemd", "licenses": "deploy/licenses"}
	for _, path := range []string{paths.Runsc, paths.ONNX, paths.ClickHouse} {
		trees["runtimes/"+filepath.Base(filepath.Dir(path))] = filepath.Dir(path)
	}
	for to, from := range trees {
		script.Check(os.CopyFS(filepath.Join(root, to), os.DirFS(from)))
	}
	bundle("/usr/bin/bwrap", root, "bwrap/bwrap")
	bundle("/usr/bin/redis-check-rdb", root, "redis/redis-server") // it serves under that name
	script.Check(os.CopyFS(filepath.Join(root, "licenses", "debian", "common-licenses"), os.DirFS("/usr/share/common-licenses")))
	copyInto(root, "LICENSE")
	copyInto(filepath.Join(root, "deploy"), "deploy/alerts.yaml", "deploy/grafana.json")
	copyLicences(programs, filepath.Join(root, "licenses"))
}

// run returns what a program printed, without the space around it.
func run(argv ...string) string {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		script.Check(fmt.Errorf("%.200s: %w", strings.Join(argv, " "), err))
	}
	return string(bytes.TrimSpace(out))
}

func copyInto(dir string, files ...string) {
	run(append([]string{"install", "-D", "--mode=644", "--target-directory", dir}, files...)...)
}
