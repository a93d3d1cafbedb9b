package main

import (
	"debug/buildinfo"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/airlock/airlock/internal/runtimes"
	"github.com/airlock/airlock/internal/script"
)

var licenceFile = regexp.MustCompile(`(?i)^(licen[cs]e|copying|notice|patents)([.-].*)?$`)

// copyLicences copies the licences of Go and of every module that a program says it contains.
func copyLicences(programs []string, to string) {
	modules := []string{runtimes.GVisorSource}
	for _, program := range programs {
		for _, m := range script.Must(buildinfo.ReadFile(program)).Deps {
			modules = append(modules, m.Path+"@"+m.Version)
		}
	}
	slices.Sort(modules)
	// From the root directory, so that gVisor's modules do not enter this module's go.sum.
	out := run(append([]string{"go", "-C", "/", "mod", "download", "-json"}, slices.Compact(modules)...)...)
	dirs := map[string]string{"go": run("go", "env", "GOROOT")}
	for list := json.NewDecoder(strings.NewReader(out)); list.More(); {
		var m struct{ Path, Version, Dir string }
		script.Check(list.Decode(&m))
		dirs[m.Path+"@"+m.Version] = m.Dir
	}
	for module, dir := range dirs {
		var files []string
		for _, entry := range script.Must(os.ReadDir(dir)) {
			if !entry.IsDir() && licenceFile.MatchString(entry.Name()) {
				files = append(files, filepath.Join(dir, entry.Name()))
			}
		}
		if len(files) == 0 {
			script.Check(fmt.Errorf("%s has no licence file, so it cannot be shipped", module))
		}
		copyInto(filepath.Join(to, module), files...)
	}
}
