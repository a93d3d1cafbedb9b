// Package layout_test holds the rules on which package may import which.
package layout_test

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/airlock/airlock/internal/fspath"
)

const module = "github.com/airlock/airlock/"

// mayImport lists what each top directory may import besides itself. Tests may import anything.
var mayImport = map[string][]string{
	"proto":       {},
	"models":      {},
	"internal":    {"proto"},
	"classifier":  {"internal", "proto", "models"},
	"producer":    {"internal", "proto", "classifier"},
	"worker":      {"internal", "proto"},
	"monitor":     {"internal", "proto"},
	"deploy":      {"internal", "proto"},
	"server":      {"internal", "proto", "classifier", "producer", "worker", "monitor"},
	"integration": {"internal", "proto", "producer/client"},
	"cmd":         {"internal", "proto", "models", "classifier", "producer", "worker", "monitor", "deploy", "server", "integration"},
	"loadtest":    {"internal", "proto", "models", "classifier", "producer", "worker", "monitor", "deploy"},
	"examples":    {"proto", "producer/client", "server"},
}

// onlyImports lists all that these packages may import, so that a program that uses the client stays small.
var onlyImports = map[string][]string{
	"producer/client":     {"proto/airlock/v1", "internal/protocol", "internal/dirsync", "internal/routine"},
	"internal/dirsync":    {"proto/airlock/v1", "internal/protocol", "internal/text", "internal/autorun", "internal/atomicfile", "internal/fspath", "internal/gitindex", "internal/lockfile"},
	"internal/gitindex":   {},
	"internal/autorun":    {"internal/fspath"},
	"internal/atomicfile": {},
	"internal/fspath":     {},
	"internal/protocol":   {"proto/airlock/v1", "internal/fspath", "internal/text", "internal/wirejson"},
	"internal/text":       {},
	"internal/wirejson":   {},
	"internal/routine":    {},
}

func allowed(from, to string) bool {
	const testkit = "internal/testkit"
	top, _, _ := strings.Cut(from, "/")
	switch {
	case onlyImports[from] != nil:
		return slices.Contains(onlyImports[from], to)
	case fspath.Within(from, testkit):
		return true
	case fspath.Within(to, testkit):
		return top == "loadtest"
	}
	return fspath.Within(to, top) || fspath.WithinAny(to, mayImport[top])
}

func TestRules(t *testing.T) {
	for _, c := range []struct {
		from, to string
		want     bool
	}{
		{"cmd/airlock", "worker", true},
		{"worker", "worker/internal/sandbox", true},
		{"producer", "classifier", true},
		{"worker", "classifier", false},
		{"monitor/internal/harm", "worker", false},
		{"internal/joblog", "producer", false},
		{"proto/airlock/v1", "internal/text", false},
		{"worker", "internal/testkit", false},
		{"producer/client", "internal/config", false},
		{"internal/protocol", "internal/shell", false},
		{"unlisted", "internal/text", false},
	} {
		if got := allowed(c.from, c.to); got != c.want {
			t.Errorf("%s imports %s: allowed is %v", c.from, c.to, got)
		}
	}
}

// The files are parsed, not loaded, so that those of every platform count.
func TestImportsRunOneWay(t *testing.T) {
	root, seen := os.DirFS("../.."), 0
	err := fs.WalkDir(root, ".", func(file string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() && slices.Contains([]string{".git", "testdata", "node_modules", "bin", "dist"}, entry.Name()) {
			return fs.SkipDir
		}
		if !strings.HasSuffix(file, ".go") || strings.HasSuffix(file, "_test.go") {
			return nil
		}
		source, err := fs.ReadFile(root, file)
		if err != nil {
			return err
		}
		parsed, err := parser.ParseFile(token.NewFileSet(), file, source, parser.ImportsOnly)
		if err != nil {
			return err
		}
		for _, spec := range parsed.Imports {
			name, _ := strconv.Unquote(spec.Path.Value)
			if to, ours := strings.CutPrefix(name, module); ours {
				seen++
				if !allowed(path.Dir(file), to) {
					t.Errorf("%s must not import %s", file, to)
				}
			}
		}
		return nil
	})
	if err != nil || seen == 0 {
		t.Fatalf("checked %d imports: %v", seen, err)
	}
}
