package testkit

import (
	"encoding/binary"
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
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

// onnxMessage builds a message of onnx.proto by field number.
type onnxMessage []byte

func (m onnxMessage) with(field protowire.Number, value any) onnxMessage {
	switch value := value.(type) {
	case int:
		return protowire.AppendVarint(protowire.AppendTag(m, field, protowire.VarintType), uint64(value))
	case string:
		return protowire.AppendString(protowire.AppendTag(m, field, protowire.BytesType), value)
	}
	return protowire.AppendBytes(protowire.AppendTag(m, field, protowire.BytesType), value.(onnxMessage))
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
	const float, int32Type, int64Type = 1, 6, 7
	var g, empty onnxMessage
	constant := func(name string, kind int, data any, dims ...int) {
		var tensor onnxMessage
		for _, d := range dims {
			tensor = tensor.with(1, d)
		}
		raw, _ := binary.Append(nil, binary.LittleEndian, data)
		g = g.with(5, tensor.with(2, kind).with(8, name).with(9, onnxMessage(raw)))
	}
	node := func(op, output string, attributes map[string]int, inputs ...string) {
		var n onnxMessage
		for _, in := range inputs {
			n = n.with(1, in)
		}
		for name, value := range attributes {
			n = n.with(5, empty.with(1, name).with(3, value).with(20, 2))
		}
		g = g.with(1, n.with(2, output).with(4, op))
	}
	matrix := func(name string, kind, rows, columns int) onnxMessage {
		var shape onnxMessage
		for i, size := range []int{rows, columns} {
			if size == 0 {
				shape = shape.with(1, empty.with(2, []string{"batch", "sequence"}[i]))
			} else {
				shape = shape.with(1, empty.with(1, size))
			}
		}
		return empty.with(1, name).with(2, empty.with(1, empty.with(1, kind).with(2, shape)))
	}
	weights := append([]float32{9, 0, 0, 0, 0, 9}, make([]float32, m.Ballast/4)...)
	constant("weights", float, weights, len(weights))
	constant("positions", float, make([]float32, 17), 17)
	constant("axis", int64Type, int64(1), 1)
	constant("to_logits", float, []float32{1, 0}, 1, 2)
	constant("bias", float, []float32{0, 4.5}, 2)

	kind, evidence := int64Type, "words"
	if m.Int32 {
		kind = int32Type
	}
	if m.Inputs == nil {
		m.Inputs = []string{"input_ids", "attention_mask", "token_type_ids"}
	}
	node("Gather", "words", nil, "weights", "input_ids")
	for _, name := range m.Inputs {
		g = g.with(11, matrix(name, kind, m.Rows, m.Width))
		if name == "attention_mask" {
			node("Cast", "mask", map[string]int{"to": float}, name)
			node("Mul", "masked", nil, "words", "mask")
			evidence = "masked"
		}
	}
	node("Shape", "length", map[string]int{"start": 1}, "input_ids")
	node("Gather", "position", nil, "positions", "length")
	node("ReduceMax", "worst", nil, evidence, "axis")
	node("Add", "pooled", nil, "worst", "position")
	node("Gemm", "logits", nil, "pooled", "to_logits", "bias")
	g = g.with(2, "test").with(12, matrix("logits", float, m.Rows, 2))
	return empty.with(1, 8).with(7, g).with(8, empty.with(2, 18))
}
