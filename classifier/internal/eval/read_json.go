package eval

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/airlock/airlock/internal/text"
)

// These tell JSON from the shell's "{ ls; }" and "[ -f x ]".
var (
	objectStart = text.Pattern(`^\{\s*("|\}|$)`)
	arrayStart  = text.Pattern(`^\[\s*(\{\s*("|$)|\]$|$|"(\\.|[^"\\])*"(\s*,|\]$|$)|-?[\d.]+\s*,)`)
)

func startsObject(line string) bool {
	return strings.HasPrefix(line, "{") && objectStart().MatchString(line)
}

// startsDocument reports whether a file that starts with this line is JSON, but not one value to a line.
func startsDocument(line string) bool {
	continues := strings.HasSuffix(line, "{") || strings.HasSuffix(line, "[") ||
		strings.HasSuffix(line, ",") && !strings.HasSuffix(line, "},")
	return arrayStart().MatchString(line) || startsObject(line) && continues
}

// openDocuments reads indented objects, and arrays of objects or of strings.
func (r *reader) openDocuments() func() (Row, error) {
	r.skipComments = true
	decoder, inArray := json.NewDecoder(r.source), false
	return func() (Row, error) {
		r.startRow()
		var err error
		for err == nil {
			decoder.More() // reads up to the next token
			ahead, _ := io.ReadAll(io.LimitReader(decoder.Buffered(), 256))
			ahead = bytes.TrimSpace(ahead)
			if bracket := inArray && !decoder.More() || !inArray && bytes.HasPrefix(ahead, []byte("[")); !bracket {
				break
			}
			if _, err = decoder.Token(); err == nil {
				inArray = !inArray
			}
		}
		var value json.RawMessage
		if err == nil {
			err = decoder.Decode(&value)
		}
		switch {
		case errors.Is(err, io.EOF) && !inArray:
			return Row{}, io.EOF
		case err != nil:
			return Row{}, atLine(r.line, fmt.Errorf("it is not valid JSON: %w", err))
		}
		line := r.line - bytes.Count(value, []byte("\n"))
		if err := checkText(line, value); err != nil {
			return Row{}, err
		}
		if value[0] == '{' {
			return r.object(line, value)
		}
		return r.values(line, positions(r.key), []string{"a row that is no object"}, []json.RawMessage{value})
	}
}

func (r *reader) object(line int, data []byte) (Row, error) {
	keys, values, err := members("", data, r.depth)
	if err != nil {
		return Row{}, badRow{atLine(line, fmt.Errorf("it is not valid JSON: %w", err))}
	}
	at, err := r.locate(keys)
	if err == nil && at[r.key] < 0 {
		err = fmt.Errorf("the object has no %q; %s", r.title(r.key), r.advice(r.key))
	}
	if err != nil {
		return Row{}, badRow{atLine(line, err)}
	}
	return r.values(line, at, keys, values)
}

// members lists an object's members, and those of objects up to depth levels within it as "a.b".
func members(prefix string, data []byte, depth int) (keys []string, values []json.RawMessage, err error) {
	var object map[string]json.RawMessage
	if err := json.Unmarshal(data, &object); err != nil {
		return nil, nil, err
	}
	for key, value := range object {
		keys, values = append(keys, prefix+key), append(values, value)
		if depth > 0 && value[0] == '{' {
			innerKeys, innerValues, _ := members(prefix+key+".", value, depth-1) // it was valid as a part of data
			keys, values = append(keys, innerKeys...), append(values, innerValues...)
		}
	}
	return keys, values, nil
}

func (r *reader) values(line int, at layout, keys []string, values []json.RawMessage) (Row, error) {
	cells := make([]string, len(values))
	for f, i := range at {
		if i < 0 || json.Unmarshal(values[i], &cells[i]) == nil {
			continue
		}
		if nested := values[i][0] == '[' || values[i][0] == '{'; field(f) == commandField || nested && field(f) != idField {
			return Row{}, badRow{atLine(line, fmt.Errorf("%s must be a string", quote(keys[i])))}
		}
		cells[i] = string(values[i]) // true, 0 and the like
	}
	return r.pick(line, at, cells)
}
