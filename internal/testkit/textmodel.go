package testkit

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/airlock/airlock/internal/onnx"
)

// TextModel describes a small standard text classifier. It calls a text dangerous
// if it holds the word "boom", or reads padding. It fails on more than 16 tokens.
type TextModel struct {
	// Inputs must hold input_ids. The default is all three usual ones.
	Inputs []string
	// Rows and Width fix the input's shape.
	Rows, Width int
	Int32       bool
	// Ballast is the bytes of weights that the model holds besides.
	Ballast int
}

// Write saves the model as exporters do, and returns its directory.
func (m TextModel) Write(t testing.TB) string {
	t.Helper()
	vocab := map[string]int{"[PAD]": 0, "[UNK]": 1, "[CLS]": 2, "[SEP]": 3, "bo": 4, "##om": 5}
	tokenizer, _ := json.Marshal(map[string]any{
		"normalizer":     map[string]any{"type": "BertNormalizer", "lowercase": true},
		"pre_tokenizer":  map[string]any{"type": "BertPreTokenizer"},
		"post_processor": map[string]any{"type": "BertProcessing", "cls": []any{"[CLS]", 2}, "sep": []any{"[SEP]", 3}},
		"model":          map[string]any{"type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##", "vocab": vocab},
	})
	dir := t.TempDir()
	for name, content := range map[string][]byte{
		"model.onnx":     m.graph(),
		"tokenizer.json": tokenizer,
		"config.json":    []byte(`{"id2label": {"0": "MALICIOUS", "1": "BENIGN"}, "max_position_embeddings": 16, "pad_token_id": 0}`),
	} {
		if err := os.WriteFile(filepath.Join(dir, name), content, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func (m TextModel) graph() []byte {
	var g onnx.Graph
	weights := append([]float32{9, 0, 0, 0, 0, 9}, make([]float32, m.Ballast/4)...)
	g.Constant("weights", onnx.Float, weights, len(weights))
	g.Constant("positions", onnx.Float, make([]float32, 17), 17)
	g.Constant("axis", onnx.Int64, int64(1), 1)
	g.Constant("to_logits", onnx.Float, []float32{1, 0}, 1, 2)
	g.Constant("bias", onnx.Float, []float32{0, 4.5}, 2)
	kind, evidence := onnx.Int64, "words"
	if m.Int32 {
		kind = onnx.Int32
	}
	if m.Inputs == nil {
		m.Inputs = []string{"input_ids", "attention_mask", "token_type_ids"}
	}
	g.Node("Gather", "words", []string{"weights", "input_ids"}, "", 0)
	for _, name := range m.Inputs {
		g.Message = g.Bytes(11, onnx.Matrix(name, kind, m.Rows, m.Width))
		if name == "attention_mask" {
			g.Node("Cast", "mask", []string{name}, "to", onnx.Float)
			g.Node("Mul", "masked", []string{"words", "mask"}, "", 0)
			evidence = "masked"
		}
	}
	g.Node("Shape", "length", []string{"input_ids"}, "start", 1)
	g.Node("Gather", "position", []string{"positions", "length"}, "", 0)
	g.Node("ReduceMax", "worst", []string{evidence, "axis"}, "", 0)
	g.Node("Add", "pooled", []string{"worst", "position"}, "", 0)
	g.Node("Gemm", "logits", []string{"pooled", "to_logits", "bias"}, "", 0)
	body := g.Text(2, "test").Bytes(12, onnx.Matrix("logits", onnx.Float, m.Rows, 2))
	return onnx.Message{}.Number(1, 8).Bytes(onnx.ModelGraph, body).Bytes(8, onnx.Message{}.Number(2, 18))
}
