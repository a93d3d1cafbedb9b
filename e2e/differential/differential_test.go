//go:build linux

// Package differential_test runs real work twice as an ordinary user, in plain bash and through
// `airlock run`, at the same path, and compares each command's output, exit code and files.
//
// A file of testdata is a script that sets a project up, given airlock and the agent as $1 and $2, a line "---",
// and then one case a line. Each case has a shell of its own, and a line that starts with "+ " is a further
// command for the same shell.
package differential_test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/airlock/airlock/internal/testkit/rig"
)

var all = flag.Bool("all", false, "run every project, and not only the quick ones")

var quick = []string{"shell", "git", "services"}

// known are the cases that differ, each with the words by which the output must say so. The manual lists them.
var known = map[string]string{}

var (
	duration = regexp.MustCompile(`\d+(\.\d+)? ?(ms|s|seconds)\b`)
	note     = regexp.MustCompile(`(?m)airlock: .*\n`)
	// stamped files hold times or inode numbers, so only their modes are compared.
	stamped = regexp.MustCompile(`/index$|/info/packs$|\.(pyc|jar|zip|whl|gz|gcda|gcno|pdf|pack|idx)$`)
	// A git pack's bytes, and so its name, follow the order in which directories are listed, which no file system promises.
	packName = regexp.MustCompile(`/pack-[0-9a-f]+\.`)
)

// observation is what one case left.
type observation struct {
	output string
	code   int
	files  rig.Tree
}

func observe(t *testing.T, dir, output string, code int) observation {
	files := rig.Tree{}
	for name, description := range rig.Snapshot(t, dir) {
		if stamped.MatchString(name) {
			description, _, _ = strings.Cut(description, " ")
		}
		files[packName.ReplaceAllString(name, "/pack.")] = description
	}
	return observation{duration.ReplaceAllString(output, "TIME"), code, files}
}

func readProject(t *testing.T, file string) (setup string, cases [][]string) {
	data, err := os.ReadFile(file)
	rig.Check(t, err)
	setup, rest, _ := strings.Cut(string(data), "\n---\n")
	for line := range strings.SplitSeq(strings.TrimSpace(rest), "\n") {
		if command, further := strings.CutPrefix(line, "+ "); further {
			cases[len(cases)-1] = append(cases[len(cases)-1], command)
		} else {
			cases = append(cases, []string{line})
		}
	}
	return setup, cases
}

func TestSameAsBash(t *testing.T) {
	u := newUser(t)
	projects, err := filepath.Glob("testdata/*.txt")
	rig.Check(t, err)
	total, same := 0, 0
	for _, file := range projects {
		name := strings.TrimSuffix(filepath.Base(file), ".txt")
		if *all || slices.Contains(quick, name) {
			t.Run(name, func(t *testing.T) {
				cases, identical := compare(t, u, name, file)
				total, same = total+cases, same+identical
			})
		}
	}
	t.Logf("%d of %d cases are identical", same, total)
	if total == 0 || *all && 100*same < 98*total {
		t.Error("the aim is 98%")
	}
}

func compare(t *testing.T, u *user, name, file string) (total, same int) {
	setup, cases := readProject(t, file)
	dir := filepath.Join(u.home, "src", name)
	start := func() {
		u.must(t, u.home, "bash", "-ec", `chmod -Rf u+w "$0" || :; rm -rf "$0"; mkdir -p "$0"; cd "$0"; `+setup, dir, u.airlock, agent)
	}
	var plain []observation
	start()
	for _, commands := range cases {
		output, code := u.run(t, dir, "bash", "-c", "shopt -s expand_aliases; "+strings.Join(commands, "\n"))
		if plain = append(plain, observe(t, dir, output, code)); code == 127 && !strings.Contains(commands[0], "nosuch") {
			t.Errorf("%q needs a program that is missing: %s", commands, output)
		}
	}
	start()
	sender := agent
	if name == "services" {
		sender = onlineAgent
	}
	var drift []string // an earlier case's difference counts once
	for i, commands := range cases {
		output, code, began := "", 0, time.Now()
		for _, command := range commands {
			var more string
			more, code = u.run(t, dir, u.airlock, "run", "--agent", sender, "--session", fmt.Sprint(name, i), "--", command)
			output += more
		}
		if took := time.Since(began); took > 5*time.Second {
			t.Logf("%.60q took %s", commands[0], took.Round(time.Second))
		}
		got, want := observe(t, dir, note.ReplaceAllString(output, ""), code), plain[i]
		before := drift
		drift = want.files.Differences(got.files)
		files := slices.DeleteFunc(slices.Clone(drift), func(line string) bool { return slices.Contains(before, line) })
		words, expected := known[commands[0]]
		switch identical := got.output == want.output && got.code == want.code && len(files) == 0; {
		case identical:
			same++
		case expected && strings.Contains(output, words):
			t.Logf("%q differs, as is known: %s", commands, output)
		default:
			t.Errorf("%q differs\nbash exits with %d:\n%.3000s\nAirlock with %d:\n%.3000s\nfiles:\n%.3000s",
				commands, want.code, want.output, got.code, output, strings.Join(files, "\n"))
		}
	}
	return len(cases), same
}
