package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestRunRefusesAFileThatCannotTravel(t *testing.T) {
	file := func(content string) string {
		path := filepath.Join(t.TempDir(), "input")
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		return "--file=" + path
	}
	for want, flags := range map[string][]string{
		"input has more than":     {file(strings.Repeat("x", maxFile+1))},
		"input is not UTF-8":      {file("\xff")},
		"two files called input,": {file("a"), file("b")},
	} {
		if _, err := offline(t, append(append([]string{"run"}, flags...), "--", "true")...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}
