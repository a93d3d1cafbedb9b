package network

import (
	"bytes"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/airlock/airlock/classifier/internal/feature"
	"github.com/airlock/airlock/internal/onnx"
)

// small has whole-number vectors up to 127, which eight bits hold exactly.
func small() *Weights {
	w := &Weights{Features: []feature.ID{7, 1 << 63}, Vectors: [][Width]float32{{}, {127, -3}, {31: 5}}, Temperature: 1.5, Notes: "small"}
	w.Bias0[1], w.W1[2][3], w.Bias1[4], w.W2[1][5], w.W2[Outputs-1][6], w.Bias2[Steps] = 1, 2, 3, 4, 5, 6
	return w
}

func TestWeightsSurviveTheFile(t *testing.T) {
	fixture, err := os.ReadFile("testdata/format1.onnx")
	if err != nil {
		t.Fatal(err)
	}
	for name, data := range map[string][]byte{"written now": small().Marshal(), "format 1": fixture} {
		file, err := decode(data)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		if got, err := file.Weights(); err != nil || !reflect.DeepEqual(got, small()) {
			t.Errorf("%s: the weights changed (%v)", name, err)
		}
	}
}

func TestUnfitFilesAreRefused(t *testing.T) {
	good := small().Marshal()
	flipped := bytes.Clone(good)
	flipped[len(good)/2] ^= 1
	for want, data := range map[string][]byte{
		"not an Airlock model": {},
		"cut short":            good[:len(good)/2],
		"damaged":              flipped,
		"has format 2":         onnx.Message(bytes.Clone(good)).Bytes(onnx.ModelMetadata, onnx.Message{}.Text(1, keyFormat).Text(2, "2")),
		"feature extractor":    onnx.Message(bytes.Clone(good)).Bytes(onnx.ModelMetadata, onnx.Message{}.Text(1, keyExtractor).Text(2, "other")),
	} {
		if _, err := Open(data); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
