// Package wirejson writes the JSON form of Airlock's messages.
//
// It differs from protobuf's own mapping where that would surprise a stock
// client: 64-bit counts are numbers, and scalars and lists are present when
// zero. Unset messages, optional fields and empty bytes are left out.
package wirejson

import (
	"bytes"
	"encoding/json"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// Marshal writes v on one line. A value that is no protobuf message goes
// through encoding/json.
func Marshal(v any) ([]byte, error) {
	w := &writer{}
	w.enc = json.NewEncoder(&w.buf)
	w.enc.SetEscapeHTML(false)
	if m, ok := v.(proto.Message); ok {
		w.message(m.ProtoReflect())
	} else {
		w.plain(v)
	}
	return w.buf.Bytes(), w.err
}

// Must is Marshal for values that cannot fail.
func Must(v any) json.RawMessage {
	data, err := Marshal(v)
	if err != nil {
		panic(err)
	}
	return data
}

type writer struct {
	buf bytes.Buffer
	enc *json.Encoder
	err error
}

func (w *writer) plain(v any) {
	if err := w.enc.Encode(v); err != nil {
		w.err = err
		return
	}
	w.buf.Truncate(w.buf.Len() - 1) // the encoder's newline
}

func (w *writer) message(m protoreflect.Message) {
	if t, ok := m.Interface().(*timestamppb.Timestamp); ok {
		w.plain(t.AsTime().Format(time.RFC3339Nano))
		return
	}
	w.buf.WriteByte('{')
	fields, separator := m.Descriptor().Fields(), ""
	for i := range fields.Len() {
		f := fields.Get(i)
		if (f.HasPresence() || f.IsMap() || f.Kind() == protoreflect.BytesKind) && !m.Has(f) {
			continue
		}
		w.buf.WriteString(separator + `"` + string(f.Name()) + `":`)
		separator = ","
		w.field(f, m.Get(f))
	}
	w.buf.WriteByte('}')
}

func (w *writer) field(f protoreflect.FieldDescriptor, v protoreflect.Value) {
	switch {
	case f.IsMap():
		entries := map[string]any{}
		v.Map().Range(func(k protoreflect.MapKey, v protoreflect.Value) bool {
			entries[k.String()] = v.Interface()
			return true
		})
		w.plain(entries)
	case f.IsList():
		w.buf.WriteByte('[')
		for i := range v.List().Len() {
			if i > 0 {
				w.buf.WriteByte(',')
			}
			w.single(v.List().Get(i))
		}
		w.buf.WriteByte(']')
	default:
		w.single(v)
	}
}

func (w *writer) single(v protoreflect.Value) {
	if m, ok := v.Interface().(protoreflect.Message); ok {
		w.message(m)
	} else {
		w.plain(v.Interface())
	}
}
