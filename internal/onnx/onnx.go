// Package onnx writes ONNX files by field number. Airlock needs a dozen fields of onnx.proto, which do not earn its generated code.
package onnx

import (
	"encoding/binary"

	"google.golang.org/protobuf/encoding/protowire"
)

// The types of a tensor's elements.
const Float, Int8, Int32, Int64 = 1, 3, 6, 7

// The fields that are also read back.
const (
	ModelGraph, ModelMetadata                = 7, 14
	GraphInitializer, TensorName, TensorData = 5, 8, 9
)

// Message is an encoded message. Its methods append a field.
type Message []byte

func (m Message) Bytes(field protowire.Number, b []byte) Message {
	return protowire.AppendBytes(protowire.AppendTag(m, field, protowire.BytesType), b)
}

func (m Message) Text(field protowire.Number, s string) Message { return m.Bytes(field, []byte(s)) }

func (m Message) Number(field protowire.Number, n int) Message {
	return protowire.AppendVarint(protowire.AppendTag(m, field, protowire.VarintType), uint64(n))
}

// Raw encodes numbers as a tensor holds them.
func Raw(data any) []byte {
	b, _ := binary.Append(nil, binary.LittleEndian, data) // fails only for types without a fixed size
	return b
}

// Graph is a graph that is being built.
type Graph struct{ Message }

// Constant adds a tensor.
func (g *Graph) Constant(name string, elements int, data any, dims ...int) {
	var t Message
	for _, d := range dims {
		t = t.Number(1, d)
	}
	g.Message = g.Bytes(GraphInitializer, t.Number(2, elements).Text(TensorName, name).Bytes(TensorData, Raw(data)))
}

// Node adds an operator with at most one attribute, an integer.
func (g *Graph) Node(op, output string, inputs []string, attribute string, value int) {
	var n Message
	for _, in := range inputs {
		n = n.Text(1, in)
	}
	n = n.Text(2, output).Text(3, output).Text(4, op)
	if attribute != "" {
		n = n.Bytes(5, Message{}.Text(1, attribute).Number(3, value).Number(20, 2))
	}
	g.Message = g.Bytes(1, n)
}

// Matrix describes a graph's input or output. A size of 0 is any.
func Matrix(name string, elements, rows, columns int) Message {
	dimension := func(size int, name string) Message {
		if size == 0 {
			return Message{}.Text(2, name)
		}
		return Message{}.Number(1, size)
	}
	shape := Message{}.Bytes(1, dimension(rows, "rows")).Bytes(1, dimension(columns, "width"))
	return Message{}.Text(1, name).Bytes(2, Message{}.Bytes(1, Message{}.Number(1, elements).Bytes(2, shape)))
}
