package main

import (
	"bytes"
	"debug/buildinfo"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/airlock/airlock/internal/runtimes"
)

var licenceFile = regexp.MustCompile(`(?i)^(licen[cs]e|copying|notice|patents)([.-].*)?$`)

// copyLicences takes those of Go and of every module that a program says it contains.
func copyLicences(programs []string, to string) error {
	modules := []string{runtimes.GVisorSource}
	for _, program := range programs {
		info, err := buildinfo.ReadFile(program)
		if err != nil {
			return err
		}
		for _, m := range info.Deps {
			modules = append(modules, m.Path+"@"+m.Version)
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
