package main

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

// offline runs a command that must not get as far as a stack: its configuration is missing.
func offline(t *testing.T, args ...string) (stdout string, err error) {
	t.Setenv("AIRLOCK_HOME", t.TempDir())
	t.Setenv("AIRLOCK_CONFIG", t.TempDir()+"/missing.yaml")
	t.Setenv(urlVariable, "")
	var out strings.Builder
	root := newRoot(&app{stdin: strings.NewReader(""), stdout: &out, stderr: t.Output()})
	root.SetOut(&out)
	root.SetArgs(args)
	err = root.ExecuteContext(t.Context())
	return out.String(), err
}

func TestEveryCommandHasAnExampleOfItself(t *testing.T) {
	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		if !strings.Contains(cmd.Example, "airlock") || !strings.Contains(cmd.Example, cmd.Name()) {
			t.Errorf("%s has the examples %q", cmd.CommandPath(), cmd.Example)
		}
		for _, child := range cmd.Commands() {
			visit(child)
		}
	}
	visit(newRoot(&app{}))
}

func TestEveryCommandHasATopic(t *testing.T) {
	for _, cmd := range newRoot(&app{}).Commands() {
		if cmd.GroupID == "" {
			t.Errorf("%s is in no section of the help", cmd.Name())
		}
	}
}

func TestAMistakeFailsAndNamesTheNextStep(t *testing.T) {
	for line, want := range map[string]string{
		"reveiw":                  "did you mean review?); see 'airlock --help'",
		"deploy conifg":           "did you mean config?); see 'airlock deploy --help'",
		"deploy config":           "usage: airlock deploy config DIR",
		"status now":              "see 'airlock status --help'",
		"policy --json":           "see 'airlock policy --help'",
		"--json":                  "see 'airlock --help'",
		"approve":                 "airlock pending",
		"approve 01J --agent bot": "narrow --batch",
		"approve 01J --up-to 01H": "narrow --batch",
		"init codex --wait -5s":   "cannot be negative; see 'airlock init --help'",
		"hook codex --wait -5s":   "blocked the command",
		"wait 01J --timeout -1s":  "cannot be negative",
		"wait 01J --timeout soon": "is not a duration such as 30s",
	} {
		if out, err := offline(t, strings.Fields(line)...); out != "" || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: printed %q, and failed with %v", line, out, err)
		}
	}
}

func TestVersionAndHelp(t *testing.T) {
	for line, want := range map[string]string{
		"--version":         "airlock version " + releaseVersion() + "\n",
		"--version --json":  `{"version":"` + releaseVersion() + `"}`,
		"user":              "Add, list and revoke",
		"help user":         "Add, list and revoke",
		"completion bash":   "# bash completion",
		"__complete rev":    "review\t",
		"__complete show 0": ":4\n", // no file names, and no stack is started
	} {
		if out, err := offline(t, strings.Fields(line)...); err != nil || !strings.HasPrefix(out, want) {
			t.Errorf("%s: printed %.200q, and failed with %v", line, out, err)
		}
	}
}

func TestDurationFlagsTakeDays(t *testing.T) {
	for _, c := range [][2]string{{"run", "timeout"}, {"run", "wait"}, {"wait", "timeout"}, {"init", "wait"}, {"hook", "wait"}} {
		cmd, _, err := newRoot(&app{}).Find(c[:1])
		if err == nil {
			err = cmd.Flags().Set(c[1], "1d")
		}
		if got := cmd.Flag(c[1]).Value.String(); err != nil || got != "24h0m0s" {
			t.Errorf("%s --%s 1d is %s: %v", c[0], c[1], got, err)
		}
	}
}
