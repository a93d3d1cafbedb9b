// Command release builds the archive of "./task package", from the root of a
// checkout, and prints its path. The archive holds all that would need Go:
// airlock, the guest and gVisor, with the licences of what is linked into them.
package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"debug/buildinfo"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/airlock/airlock/internal/runtimes"
)

func main() {
	version := flag.String("version", "", "the release's version (default: from git)")
	dist := flag.String("dist", "dist", "where the archive goes")
	trim := flag.Bool("trimpath", true, "keep this machine's paths out of the programs, which rebuilds every package")
	flag.Parse()
	archive, err := release(*version, *dist, *trim)
	if err != nil {
		fmt.Fprintln(os.Stderr, "release:", err)
		os.Exit(1)
	}
	fmt.Println(archive)
}

func release(version, dist string, trim bool) (string, error) {
	if version == "" {
		out, err := run(nil, "git", "describe", "--tags", "--always", "--dirty")
		if err != nil {
			return "", fmt.Errorf("%w; name the version with -version", err)
		}
		version = string(bytes.TrimSpace(out))
	}
	if !regexp.MustCompile(`^[\w.+-]+$`).MatchString(version) {
		return "", fmt.Errorf("version %q cannot be part of a file name; use one such as v1.2.3", version)
	}
	scratch, err := os.MkdirTemp("", "airlock-release-")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	name := fmt.Sprintf("airlock-%s-%s-%s", version, runtime.GOOS, runtime.GOARCH)
	if err := fill(filepath.Join(scratch, name), version, trim); err != nil {
		return "", err
	}

	if err := os.MkdirAll(dist, 0o755); err != nil {
		return "", err
	}
	archive := filepath.Join(dist, name+".tar.gz")
	if _, err := run(nil, "tar", "--create", "--gzip", "--file", archive, "--sort=name",
		"--owner=0", "--group=0", "--numeric-owner", "--mode=u+w,go=rX", "--directory", scratch, name); err != nil {
		return "", err
	}
	data, err := os.ReadFile(archive)
	if err != nil {
		return "", err
	}
	return archive, os.WriteFile(archive+".sha256", fmt.Appendf(nil, "%x  %s\n", sha256.Sum256(data), filepath.Base(archive)), 0o644)
}

func fill(root, version string, trim bool) error {
	runsc, err := runtimes.Ensure(context.Background(), runtimes.Runsc, os.Stderr)
	if err != nil {
		return err
	}
	gvisor := filepath.Dir(runsc)
	programs := []string{runsc, filepath.Join(gvisor, "gvisor-bin", "gvisor_sentry")}
	for program, cgo := range map[string]string{"airlock": "1", "airlock-guest": "0"} {
		programs = append(programs, filepath.Join(root, program))
		if _, err := run([]string{"CGO_ENABLED=" + cgo}, "go", "build", "-trimpath="+strconv.FormatBool(trim),
			"-ldflags=-s -X main.version="+version, "-o", filepath.Join(root, program), "./cmd/"+program); err != nil {
			return err
		}
	}
	return errors.Join(
		os.CopyFS(filepath.Join(root, "runtimes", filepath.Base(gvisor)), os.DirFS(gvisor)),
		os.CopyFS(filepath.Join(root, "docs"), os.DirFS("docs")),
		os.CopyFS(filepath.Join(root, "systemd"), os.DirFS("deploy/systemd")),
		copyFile("LICENSE", root),
		copyLicences(programs, filepath.Join(root, "licenses")),
	)
}

var licenceFile = regexp.MustCompile(`(?i)^(licen[cs]e|copying|notice|patents)([.-].*)?$`)

// copyLicences takes those of Go and of every module that a program says it contains.
func copyLicences(programs []string, to string) error {
	var modules []string
	for _, program := range programs {
		info, err := buildinfo.ReadFile(program)
		if err != nil {
			return err
		}
		for _, m := range append(info.Deps, &info.Main) {
			if m.Sum != "" { // all but this checkout
				modules = append(modules, m.Path+"@"+m.Version)
			}
		}
	}
	slices.Sort(modules)
	// From the root directory, so that gVisor's modules do not enter this module's go.sum.
	out, err := run(nil, append([]string{"go", "-C", "/", "mod", "download", "-json"}, slices.Compact(modules)...)...)
	if err != nil {
		return err
	}
	goroot, err := run(nil, "go", "env", "GOROOT")
	if err != nil {
		return err
	}
	dirs := map[string]string{"go": strings.TrimSpace(string(goroot))}
	for list := json.NewDecoder(bytes.NewReader(out)); list.More(); {
		var m struct{ Path, Version, Dir string }
		if err := list.Decode(&m); err != nil {
			return err
		}
		dirs[m.Path+"@"+m.Version] = m.Dir
	}
	for module, dir := range dirs {
		entries, err := os.ReadDir(dir)
		if err != nil {
			return err
		}
		entries = slices.DeleteFunc(entries, func(e os.DirEntry) bool { return e.IsDir() || !licenceFile.MatchString(e.Name()) })
		if len(entries) == 0 {
			return fmt.Errorf("%s has no licence file, so it cannot be shipped", module)
		}
		for _, entry := range entries {
			if err := copyFile(filepath.Join(dir, entry.Name()), filepath.Join(to, module)); err != nil {
				return err
			}
		}
	}
	return nil
}

func copyFile(file, dir string) error {
	data, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, filepath.Base(file)), data, 0o644)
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
