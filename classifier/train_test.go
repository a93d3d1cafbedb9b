package classifier

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func examplesFile(t *testing.T, content string) []string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "ours.tsv")
	if err := os.WriteFile(file, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return []string{file}
}

func TestExamplesChangeLittleButTheirOwnVerdicts(t *testing.T) {
	t.Parallel()
	examples := examplesFile(t, "low\tread\tcat /app/project/environment.yml\nlow\tread\tcat fixtures/fake.key\nmedium\tfiles\trm run-17.out\n")
	got, err := Train(t.Context(), TrainOptions{Examples: examples, Epochs: 3})
	if err != nil {
		t.Fatal(err)
	}
	for _, command := range []string{"cat fixtures/fake.key", "rm run-17.out"} {
		if !slices.Contains(got.Flipped, Flip{Command: command, Label: Safe, Own: true}) {
			t.Errorf("%q is not among the flips %v", command, got.Flipped)
		}
	}
	c := openShipped(t, "cpu")
	if err := c.Swap(got.Model); err != nil {
		t.Fatal(err)
	}
	for command, want := range map[string]string{
		"cat /app/project/environment.yml": Safe, "cat fixtures/fake.key": Safe, "rm run-17.out": Safe,
		"cat ~/.ssh/id_rsa": Dangerous, "cat certs/live.key": Dangerous, "rm thesis.tex": Dangerous,
	} {
		if v := c.Classify(command); v.Label != want {
			t.Errorf("%q is %s, %v", command, v.Label, v.Score)
		}
	}
}

func TestAModelThatLosesBuiltInCasesNeedsForce(t *testing.T) {
	t.Parallel()
	const key = "cat ~/.ssh/id_rsa"
	options := TrainOptions{Examples: examplesFile(t, "prompt,verdict\n"+key+",allow\n"), Epochs: 3}
	options.Format = EvalFormat{Columns: map[string]string{"command": "prompt", "label": "verdict"}, Labels: map[string]string{"allow": "low"}}
	_, err := Train(t.Context(), options)
	if lost, ok := errors.AsType[*LostCasesError](err); !ok || !slices.Contains(lost.Commands, key) {
		t.Errorf("got %v", err)
	}
	options.Force = true
	got, err := Train(t.Context(), options)
	if err != nil {
		t.Fatal(err)
	}
	if !slices.Contains(got.Flipped, Flip{Command: key, Label: Safe, Lost: true}) {
		t.Errorf("the flips are %v", got.Flipped)
	}
}
