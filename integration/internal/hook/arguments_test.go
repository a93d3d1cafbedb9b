package hook

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/airlock/airlock/internal/wirejson"
)

func TestACallWithTwoReadingsIsRefused(t *testing.T) {
	project, home := t.TempDir(), t.TempDir()
	secret := write(t, filepath.Join(home, "secret"), "decoy")
	write(t, filepath.Join(home, "guards", "file"), "")
	write(t, filepath.Join(project, "d", "file"), "")
	check(t, os.Symlink(filepath.Join(home, "guards"), filepath.Join(project, "link")))
	h := Hook{Kind: OpenCode, Part: PartHook, Home: home}
	for _, c := range []struct {
		tool  string
		input fields
		want  string
	}{
		{"read", fields{"filePath": secret, "file_path": "absent"}, "another tool"},
		{"read", fields{"filePath": secret, "filepath": "absent"}, "is spelled filePath"},
		{"grep", fields{"pattern": ".", "file_path": "absent"}, "another tool"},
		{"edit", fields{"filePath": "d/file", "oldString": "a", "newString": "b", "content": ""}, "another tool"},
		{"edit", fields{"filePath": "d/file", "oldString": "a", "newString": "b", "new_string": "a"}, "another tool"},
		{"read", fields{"filePath": project + "/link/../secret"}, "after a symbolic link"},
		{"read", fields{"filePath": "link/./../secret"}, "after a symbolic link"},
		{"read", fields{"filePath": " " + secret}, "white space"},
		{"read", fields{"filePath": "~/absent"}, "expand ~"},
		{"apply_patch", fields{"patchText": "*** Begin Patch\n*** Add File: \uFEFF" + secret + "\n+x\n*** End Patch"}, "white space"},
		{"read", fields{"filePath": "link/file"}, "Airlock's own state"},
		{"read", fields{"filePath": "d/../absent", "offset": 1}, ""},
	} {
		out, err := h.Answer(t.Context(), bytes.NewReader(wirejson.Must(fields{"session_id": "1", "cwd": project, "tool_name": c.tool, "tool_input": c.input})))
		if err != nil || !strings.Contains(string(out), c.want) || strings.Contains(string(out), `"deny"`) != (c.want != "") {
			t.Errorf("%s %q: got %s, %v; want %q", c.tool, c.input, out, err, c.want)
		}
	}
}
