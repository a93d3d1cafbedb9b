package classifier

import (
	"bytes"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/airlock/airlock/internal/testkit"
)

func swapIn(c *Classifier, path string) error {
	data, err := ReadModel(path)
	if err != nil {
		return err
	}
	return c.Swap(data)
}

func TestAStandardModelReadsEveryPartOfACommand(t *testing.T) {
	c := openShipped(t, "cpu")
	commands := []string{"", "ls", "rm -rf /", "echo a b c d", "BOOM", "echo " + strings.Repeat("a ", 5000)}
	want := []string{Safe, Safe, Safe, Safe, Dangerous, Safe}
	for before := range 60 { // the word falls on every place of a window, and across its edges
		commands = append(commands, strings.Repeat("a ", before)+"boom"+strings.Repeat(" a", 59-before))
		want = append(want, Dangerous)
	}
	for name, model := range map[string]testkit.TextModel{
		"usual": {}, "int32": {Int32: true}, "no mask": {Inputs: []string{"input_ids"}}, "one row": {Rows: 1}, "fixed": {Rows: 4, Width: 12},
	} {
		if err := swapIn(c, model.Write(t)); err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		for i, v := range c.ClassifyBatch(commands) {
			if v.Label != want[i] || v.Category == "" || !reflect.DeepEqual(v, c.Classify(commands[i])) {
				t.Errorf("%s, %.40q: got %s %v %q in a batch; want %s, as when alone", name, commands[i], v.Label, v.Score, v.Reasons, want[i])
			}
		}
	}
	if v := c.Classify("./build.sh"); v.Label != Safe || v.Opaque == "" || v.Score != 0.010986 {
		t.Errorf("a script must stay opaque, with the softmax of 0 and 4.5: %+v", v)
	}
	if v := c.Classify("echo " + strings.Repeat(".", 70_000)); v.Label != Dangerous || !strings.Contains(v.Reasons[0], "tokens") {
		t.Errorf("a command past the limit gave %s %q", v.Label, v.Reasons)
	}
}

func TestABadStandardModelIsRefusedWithItsCause(t *testing.T) {
	c := openShipped(t, "cpu")
	before := c.Version()
	for _, bad := range []struct {
		model               testkit.TextModel
		file, content, want string
	}{
		{file: "tokenizer.json", want: "needs a tokenizer.json"},
		{file: "model.onnx", want: "has 0 .onnx files"},
		{file: "model.onnx", content: "version https://git-lfs", want: "ONNX Runtime cannot read it"},
		{file: "tokenizer.json", content: `{"normalizer": {"type": "Unheard"}}`, want: `the normalizer "Unheard" is not supported`},
		{file: "config.json", content: `{"id2label": {"0": "cat", "1": "dog"}, "n_positions": 16}`, want: "do not say which are dangerous"},
		{file: "config.json", content: `{"id2label": {"0": "safe"}, "n_positions": 16}`, want: "gives 2 logits"},
		{file: "config.json", content: `{}`, want: "set max_position_embeddings"},
		{model: testkit.TextModel{Inputs: []string{"input_ids", "pixels"}}, file: "none", want: `the input "pixels"`},
	} {
		dir := bad.model.Write(t)
		_ = os.Remove(filepath.Join(dir, bad.file))
		if bad.content != "" {
			if err := os.WriteFile(filepath.Join(dir, bad.file), []byte(bad.content), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		if err := swapIn(c, dir); err == nil || !strings.Contains(err.Error(), bad.want) || c.Version() != before {
			t.Errorf("got %v, want %q and the old model", err, bad.want)
		}
	}
}

func TestAStandardModelIsFoundByFileOrDirectory(t *testing.T) {
	dir := testkit.TextModel{}.Write(t)
	want, err := ReadModel(dir)
	if err != nil {
		t.Fatal(err)
	}
	moved := filepath.Join(dir, "onnx", "quantized.onnx")
	if err := os.Mkdir(filepath.Dir(moved), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.Rename(filepath.Join(dir, "model.onnx"), moved); err != nil {
		t.Fatal(err)
	}
	for _, path := range []string{dir, filepath.Dir(moved), moved} {
		if got, err := ReadModel(path); err != nil || !bytes.Equal(got, want) {
			t.Errorf("%s gave another model (%v)", path, err)
		}
	}
}

// The registry keeps a standard model in this form.
func TestTextModelFormat1(t *testing.T) {
	c := openShipped(t, "cpu")
	stored, err := os.ReadFile("testdata/text-model-v1.zip")
	if err != nil {
		t.Fatal(err)
	}
	if err := c.Swap(stored); err != nil || c.Classify("boom").Label != Dangerous || c.Classify("rm -rf d").Label != Safe {
		t.Errorf("the stored model does not work (%v)", err)
	}
	for want, damaged := range map[string][]byte{
		"upgrade Airlock": bytes.Replace(stored, []byte("text model 1"), []byte("text model 2"), 1),
		"checksum":        bytes.Replace(stored, []byte("BENIGN"), []byte("benign"), 1),
		"damaged":         stored[:len(stored)/2],
	} {
		if err := c.Swap(damaged); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
