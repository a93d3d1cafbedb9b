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
	"github.com/airlock/airlock/internal/onnx"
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
)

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
	var g onnx.Graph
	table, scale := quantize(w.Vectors)
	g.Constant("vectors", onnx.Int8, table, len(w.Vectors), Width)
	g.Constant("scale", onnx.Float, scale)
	g.Constant("axis", onnx.Int64, int64(1), 1)
	g.Constant("bias0", onnx.Float, w.Bias0, Width)
	g.Constant("w1", onnx.Float, w.W1, Hidden, Width)
	g.Constant("bias1", onnx.Float, w.Bias1, Hidden)
	g.Constant("tier_w", onnx.Float, w.W2[:Steps], Steps, Hidden)
	g.Constant("tier_bias", onnx.Float, w.Bias2[:Steps], Steps)
	g.Constant("category_w", onnx.Float, w.W2[Steps:], len(Categories), Hidden)
	g.Constant("category_bias", onnx.Float, w.Bias2[Steps:], len(Categories))
	g.Constant("temperature", onnx.Float, w.Temperature)

	g.Node("Gather", "gathered", []string{"vectors", InputName}, "", 0)
	g.Node("Cast", "widened", []string{"gathered"}, "to", onnx.Float)
	g.Node("ReduceSum", "summed", []string{"widened", "axis"}, "keepdims", 0)
	g.Node("Mul", "scaled", []string{"summed", "scale"}, "", 0)
	g.Node("Add", "shifted", []string{"scaled", "bias0"}, "", 0)
	g.Node("Relu", "layer0", []string{"shifted"}, "", 0)
	g.Node("Gemm", "mixed", []string{"layer0", "w1", "bias1"}, "transB", 1)
	g.Node("Relu", "layer1", []string{"mixed"}, "", 0)
	g.Node("Gemm", "tier_logits", []string{"layer1", "tier_w", "tier_bias"}, "transB", 1)
	g.Node("Div", "calibrated", []string{"tier_logits", "temperature"}, "", 0)
	g.Node("Sigmoid", "tiers", []string{"calibrated"}, "", 0)
	g.Node("Gemm", "categories", []string{"layer1", "category_w", "category_bias"}, "transB", 1)
	g.Node("Concat", OutputName, []string{"tiers", "categories"}, "axis", 1)
	body := g.Text(2, "airlock").
		Bytes(11, onnx.Matrix(InputName, onnx.Int32, 0, 0)).
		Bytes(12, onnx.Matrix(OutputName, onnx.Float, 0, Outputs))

	const irVersion, opset = 8, 17
	m := onnx.Message{}.Number(1, irVersion).Text(2, "airlock").Bytes(onnx.ModelGraph, body).Bytes(8, onnx.Message{}.Number(2, opset))
	features := base64.StdEncoding.EncodeToString(onnx.Raw(w.Features))
	for _, entry := range [][2]string{
		{keyFormat, strconv.Itoa(format)},
		{keyExtractor, feature.Fingerprint(lexicon.Latest)},
		{keyNotes, w.Notes},
		{keyFeatures, features},
		{keyChecksum, checksum(body, features)},
	} {
		m = m.Bytes(onnx.ModelMetadata, onnx.Message{}.Text(1, entry[0]).Text(2, entry[1]))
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
	meta, err := table(model[onnx.ModelMetadata], 1, 2)
	if err != nil {
		return nil, err
	}
	version, err := strconv.Atoi(string(meta[keyFormat]))
	switch {
	case err != nil || len(model[onnx.ModelGraph]) != 1:
		return nil, errors.New("it is not an Airlock model; make one with 'airlock model train'")
	case version != format:
		return nil, fmt.Errorf("it has format %d and this Airlock reads format %d; upgrade Airlock or train it again", version, format)
	}
	f := &File{graph: model[onnx.ModelGraph][0], Notes: string(meta[keyNotes]), extractor: string(meta[keyExtractor])}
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
	tensors, err := table(g[onnx.GraphInitializer], onnx.TensorName, onnx.TensorData)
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
