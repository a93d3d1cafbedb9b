package network

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/airlock/airlock/classifier/internal/feature"
	"github.com/airlock/airlock/classifier/internal/lexicon"
)

// Names in the graph. The input is int32 [rows, any]; the output is float32
// [rows, Outputs], with the tiers as probabilities.
const (
	InputName  = "features"
	OutputName = "scores"
)

// MaxBytes is the largest model file that is read.
const MaxBytes = 64 << 20

const (
	format = 1

	keyFormat    = "airlock.format"
	keyExtractor = "airlock.extractor"
	keyFeatures  = "airlock.features"
	keyNotes     = "airlock.notes"
	keyChecksum  = "airlock.checksum"

	// From onnx.proto: element types, and the fields that are read back.
	typeFloat, typeInt8, typeInt32, typeInt64 = 1, 3, 6, 7
	modelGraph, modelMetadata                 = 7, 14
	graphInitializer, tensorName, tensorData  = 5, 8, 9
)

// message builds protobuf by field number. The file needs a dozen fields of
// onnx.proto, which do not earn its generated code.
type message []byte

func (m message) bytes(field protowire.Number, b []byte) message {
	return protowire.AppendBytes(protowire.AppendTag(m, field, protowire.BytesType), b)
}

func (m message) text(field protowire.Number, s string) message { return m.bytes(field, []byte(s)) }

func (m message) number(field protowire.Number, n int) message {
	return protowire.AppendVarint(protowire.AppendTag(m, field, protowire.VarintType), uint64(n))
}

func raw(data any) []byte {
	b, _ := binary.Append(nil, binary.LittleEndian, data) // fails only for types without a fixed size
	return b
}

type graph struct{ message }

func (g *graph) constant(name string, elements int, data any, dims ...int) {
	var t message
	for _, d := range dims {
		t = t.number(1, d)
	}
	g.message = g.bytes(graphInitializer, t.number(2, elements).text(tensorName, name).bytes(tensorData, raw(data)))
}

// node adds an operator with at most one attribute, an integer.
func (g *graph) node(op, output string, inputs []string, attribute string, value int) {
	var n message
	for _, in := range inputs {
		n = n.text(1, in)
	}
	n = n.text(2, output).text(3, output).text(4, op)
	if attribute != "" {
		n = n.bytes(5, message{}.text(1, attribute).number(3, value).number(20, 2))
	}
	g.message = g.bytes(1, n)
}

func matrix(name string, elements int, columns message) message {
	shape := message{}.bytes(1, message{}.text(2, "rows")).bytes(1, columns)
	return message{}.text(1, name).bytes(2, message{}.bytes(1, message{}.number(1, elements).bytes(2, shape)))
}

// quantize stores the vectors in eight bits. Their sums are then whole numbers,
// so a row scores the same whatever it is padded to.
func quantize(vectors [][Width]float32) (table []int8, scale float32) {
	scale = 1e-6
	for i := range vectors {
		for _, x := range vectors[i] {
			scale = max(scale, x/127, -x/127)
		}
	}
	for i := range vectors {
		for _, x := range vectors[i] {
			table = append(table, int8(math.Round(float64(x/scale))))
		}
	}
	return table, scale
}

// Round makes the vectors what they will be in the file.
func (w *Weights) Round() {
	table, scale := quantize(w.Vectors)
	for i, q := range table {
		w.Vectors[i/Width][i%Width] = float32(q) * scale
	}
}

// Marshal writes the model as an ONNX file. The same weights give the same bytes.
func (w *Weights) Marshal() []byte {
	var g graph
	table, scale := quantize(w.Vectors)
	g.constant("vectors", typeInt8, table, len(w.Vectors), Width)
	g.constant("scale", typeFloat, scale)
	g.constant("axis", typeInt64, int64(1), 1)
	g.constant("bias0", typeFloat, w.Bias0, Width)
	g.constant("w1", typeFloat, w.W1, Hidden, Width)
	g.constant("bias1", typeFloat, w.Bias1, Hidden)
	g.constant("tier_w", typeFloat, w.W2[:Steps], Steps, Hidden)
	g.constant("tier_bias", typeFloat, w.Bias2[:Steps], Steps)
	g.constant("category_w", typeFloat, w.W2[Steps:], len(Categories), Hidden)
	g.constant("category_bias", typeFloat, w.Bias2[Steps:], len(Categories))
	g.constant("temperature", typeFloat, w.Temperature)

	g.node("Gather", "gathered", []string{"vectors", InputName}, "", 0)
	g.node("Cast", "widened", []string{"gathered"}, "to", typeFloat)
	g.node("ReduceSum", "summed", []string{"widened", "axis"}, "keepdims", 0)
	g.node("Mul", "scaled", []string{"summed", "scale"}, "", 0)
	g.node("Add", "shifted", []string{"scaled", "bias0"}, "", 0)
	g.node("Relu", "layer0", []string{"shifted"}, "", 0)
	g.node("Gemm", "mixed", []string{"layer0", "w1", "bias1"}, "transB", 1)
	g.node("Relu", "layer1", []string{"mixed"}, "", 0)
	g.node("Gemm", "tier_logits", []string{"layer1", "tier_w", "tier_bias"}, "transB", 1)
	g.node("Div", "calibrated", []string{"tier_logits", "temperature"}, "", 0)
	g.node("Sigmoid", "tiers", []string{"calibrated"}, "", 0)
	g.node("Gemm", "categories", []string{"layer1", "category_w", "category_bias"}, "transB", 1)
	g.node("Concat", OutputName, []string{"tiers", "categories"}, "axis", 1)
	body := g.text(2, "airlock").
		bytes(11, matrix(InputName, typeInt32, message{}.text(2, "width"))).
		bytes(12, matrix(OutputName, typeFloat, message{}.number(1, Outputs)))

	const irVersion, opset = 8, 17
	m := message{}.number(1, irVersion).text(2, "airlock").bytes(modelGraph, body).bytes(8, message{}.number(2, opset))
	features := base64.StdEncoding.EncodeToString(raw(w.Features))
	for _, entry := range [][2]string{
		{keyFormat, strconv.Itoa(format)},
		{keyExtractor, feature.Fingerprint(lexicon.Latest)},
		{keyNotes, w.Notes},
		{keyFeatures, features},
		{keyChecksum, checksum(body, features)},
	} {
		m = m.bytes(modelMetadata, message{}.text(1, entry[0]).text(2, entry[1]))
	}
	return m
}

func checksum(graph []byte, features string) string {
	h := sha256.New()
	_, _ = h.Write(graph)
	_, _ = h.Write([]byte(features))
	return hex.EncodeToString(h.Sum(nil))
}

// fields returns the length-delimited fields of a message by number.
func fields(b []byte) (map[protowire.Number][][]byte, error) {
	found := map[protowire.Number][][]byte{}
	for len(b) > 0 {
		number, kind, size := protowire.ConsumeField(b)
		if size < 0 {
			return nil, errors.New("it is cut short, or is not an ONNX file")
		}
		if kind == protowire.BytesType {
			_, _, tag := protowire.ConsumeTag(b)
			value, _ := protowire.ConsumeBytes(b[tag:])
			found[number] = append(found[number], value)
		}
		b = b[size:]
	}
	return found, nil
}

// table reads repeated messages as pairs of two of their fields.
func table(messages [][]byte, key, value protowire.Number) (map[string][]byte, error) {
	pairs := map[string][]byte{}
	for _, m := range messages {
		f, err := fields(m)
		if err != nil {
			return nil, err
		}
		if len(f[key]) == 1 && len(f[value]) == 1 {
			pairs[string(f[key][0])] = f[value][0]
		}
	}
	return pairs, nil
}

// File is a model file that is whole and fits a revision of the extractor.
type File struct {
	Version  string // names the graph and its features
	Revision lexicon.Revision
	Features []feature.ID
	Notes    string

	graph     []byte
	extractor string
}

// Open checks a model file, without running it.
func Open(data []byte) (*File, error) {
	f, err := decode(data)
	if err != nil {
		return nil, err
	}
	for f.Revision = lexicon.Latest; f.Revision >= lexicon.Revision2; f.Revision-- {
		if f.extractor == feature.Fingerprint(f.Revision) {
			return f, nil
		}
	}
	return nil, fmt.Errorf("it was trained with feature extractor %.40q and this Airlock has %q; train it again with 'airlock model train'",
		f.extractor, feature.Fingerprint(lexicon.Latest))
}

func decode(data []byte) (*File, error) {
	if len(data) > MaxBytes {
		return nil, fmt.Errorf("it is larger than %d MiB", MaxBytes>>20)
	}
	model, err := fields(data)
	if err != nil {
		return nil, err
	}
	meta, err := table(model[modelMetadata], 1, 2)
	if err != nil {
		return nil, err
	}
	version, err := strconv.Atoi(string(meta[keyFormat]))
	switch {
	case err != nil || len(model[modelGraph]) != 1:
		return nil, errors.New("it is not an Airlock model; make one with 'airlock model train'")
	case version != format:
		return nil, fmt.Errorf("it has format %d and this Airlock reads format %d; upgrade Airlock or train it again", version, format)
	}
	f := &File{graph: model[modelGraph][0], Notes: string(meta[keyNotes]), extractor: string(meta[keyExtractor])}
	sum := checksum(f.graph, string(meta[keyFeatures]))
	ids, err := base64.StdEncoding.AppendDecode(nil, meta[keyFeatures])
	if err != nil || sum != string(meta[keyChecksum]) {
		return nil, errors.New("it is damaged: its checksum does not match; copy it again")
	}
	f.Version, f.Features = sum[:12], make([]feature.ID, len(ids)/8)
	for i := range f.Features {
		f.Features[i] = feature.ID(binary.LittleEndian.Uint64(ids[8*i:]))
	}
	return f, nil
}

// Weights reads the weights back, for further training.
func (f *File) Weights() (*Weights, error) {
	g, err := fields(f.graph)
	if err != nil {
		return nil, err
	}
	tensors, err := table(g[graphInitializer], tensorName, tensorData)
	if err != nil {
		return nil, err
	}
	w := &Weights{Features: f.Features, Notes: f.Notes, Vectors: make([][Width]float32, len(f.Features)+1)}
	var scale float32
	quantized := make([]int8, len(w.Vectors)*Width)
	for name, into := range map[string]any{
		"vectors": quantized, "scale": &scale, "bias0": &w.Bias0, "w1": &w.W1, "bias1": &w.Bias1, "temperature": &w.Temperature,
		"tier_w": w.W2[:Steps], "tier_bias": w.Bias2[:Steps], "category_w": w.W2[Steps:], "category_bias": w.Bias2[Steps:],
	} {
		if err := binary.Read(bytes.NewReader(tensors[name]), binary.LittleEndian, into); err != nil {
			return nil, fmt.Errorf("its tensor %s is too short: %w", name, err)
		}
	}
	for i, q := range quantized {
		w.Vectors[i/Width][i%Width] = float32(q) * scale
	}
	return w, nil
}
