//go:build cgo

package infer

import (
	"errors"
	"fmt"
	"slices"

	ort "github.com/yalue/onnxruntime_go"
)

// The inputs of a standard text classifier.
const (
	inputIDs      = "input_ids"
	attentionMask = "attention_mask"
	tokenTypeIDs  = "token_type_ids"
)

// TextSession is a standard text classifier made ready on a device.
type TextSession struct {
	TextShape
	session *ort.DynamicAdvancedSession
	inputs  []ort.InputOutputInfo
}

// NewText prepares a model. Load must have succeeded.
func NewText(model []byte, device string) (*TextSession, error) {
	options, err := newOptions(device)
	if err != nil {
		return nil, err
	}
	defer func() { _ = options.Destroy() }()
	// A run takes milliseconds, so it uses every core; but jobs need them between runs.
	if err := options.AddSessionConfigEntry("session.intra_op.allow_spinning", "0"); err != nil {
		return nil, err
	}
	inputs, outputs, err := ort.GetInputOutputInfoWithONNXData(model)
	if err != nil {
		return nil, fmt.Errorf("ONNX Runtime cannot read it, and it must be one file with its weights inside: %w", err)
	}
	s := &TextSession{inputs: inputs}
	var names []string
	for _, in := range inputs {
		isInteger := in.DataType == ort.TensorElementDataTypeInt64 || in.DataType == ort.TensorElementDataTypeInt32
		if !slices.Contains([]string{inputIDs, attentionMask, tokenTypeIDs}, in.Name) || !isInteger || len(in.Dimensions) != 2 {
			return nil, fmt.Errorf("it has the input %.40q; a text classifier takes %s, %s and %s, as integers in rows",
				in.Name, inputIDs, attentionMask, tokenTypeIDs)
		}
		names = append(names, in.Name)
		s.Rows, s.Width = max(s.Rows, int(in.Dimensions[0])), max(s.Width, int(in.Dimensions[1]))
	}
	s.Masked = slices.Contains(names, attentionMask)
	logits := slices.IndexFunc(outputs, func(out ort.InputOutputInfo) bool { return out.Name == "logits" })
	if !slices.Contains(names, inputIDs) || logits < 0 || outputs[logits].DataType != ort.TensorElementDataTypeFloat {
		return nil, errors.New(`it needs the input "input_ids" and the float32 output "logits"; export it for text classification`)
	}
	s.session, err = ort.NewDynamicAdvancedSessionWithONNXData(model, names, []string{"logits"}, options)
	return s, err
}

// Run gives the logits of rows of width tokens each, row after row.
func (s *TextSession) Run(ids, mask []int64, width int) ([]float32, error) {
	shape := ort.Shape{int64(len(ids) / width), int64(width)}
	data := map[string][]int64{inputIDs: ids, attentionMask: mask, tokenTypeIDs: make([]int64, len(ids))}
	var in []ort.Value
	for _, input := range s.inputs {
		tensor, err := integerTensor(shape, data[input.Name], input.DataType)
		if err != nil {
			return nil, err
		}
		defer func() { _ = tensor.Destroy() }()
		in = append(in, tensor)
	}
	out := []ort.Value{nil}
	if err := s.session.Run(in, out); err != nil {
		return nil, err
	}
	defer func() { _ = out[0].Destroy() }()
	logits, ok := out[0].(*ort.Tensor[float32])
	if got := out[0].GetShape(); !ok || len(got) < 1 || len(got) > 2 || got[0] != shape[0] || got.FlattenedSize() == 0 {
		return nil, fmt.Errorf("its logits have the shape %v, not one row for each text", got)
	}
	return slices.Clone(logits.GetData()), nil
}

func integerTensor(shape ort.Shape, data []int64, kind ort.TensorElementDataType) (ort.Value, error) {
	if kind == ort.TensorElementDataTypeInt64 {
		return ort.NewTensor(shape, data)
	}
	narrow := make([]int32, len(data))
	for i, n := range data {
		narrow[i] = int32(n)
	}
	return ort.NewTensor(shape, narrow)
}

// Close frees the session.
func (s *TextSession) Close() { _ = s.session.Destroy() }
