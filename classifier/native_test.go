package classifier

import (
	"bytes"
	"encoding/json"
	"os"
	"reflect"
	"testing"
)

// The fixture is a released model, cut down to the features of these commands.
// The verdicts are those that its release gave, the wrong ones too.
func TestAModelOfRevision2GivesTheVerdictsThatItGave(t *testing.T) {
	model, err := os.ReadFile("testdata/revision2.onnx")
	if err != nil {
		t.Fatal(err)
	}
	verdicts, err := os.ReadFile("testdata/revision2.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	c := openShipped(t, "cpu")
	if err := c.Swap(model); err != nil {
		t.Fatal(err)
	}
	for line := range bytes.Lines(verdicts) {
		var want struct {
			Command string
			Verdict
		}
		if err := json.Unmarshal(line, &want); err != nil {
			t.Fatal(err)
		}
		got := c.Classify(want.Command)
		near := max(got.Score-want.Score, want.Score-got.Score) < 2e-4
		got.Score, got.Model, got.Opaque, got.Commands = want.Score, "", "", nil
		if !near || !reflect.DeepEqual(got, want.Verdict) {
			t.Errorf("%q: got %+v, want %+v", want.Command, got, want.Verdict)
		}
	}
}
