package lane

import (
	"slices"
	"strings"
)

// starts has the plain programs that look another one up on PATH by themselves.
var starts = map[string]string{"egrep": "grep", "fgrep": "grep", "xargs": "echo"}

// Programs returns the names that a plain command line looks up on PATH, given its parsed simple commands.
func Programs(commands [][]string) (names []string) {
	for _, argv := range commands {
		if len(argv) == 0 {
			continue
		}
		base := argv[0][strings.LastIndexByte(argv[0], '/')+1:]
		for _, name := range []string{argv[0], starts[base]} {
			if name != "" && !strings.Contains(name, "/") && !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	return names
}
