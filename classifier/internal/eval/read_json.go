package eval

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
)

// objects reads JSON objects wherever their lines break, so JSON Lines, indented
// objects and one array of objects all read alike.
type objects struct {
	in     *lines
	rest   line // what is left of the current line
	inList bool
	buf    []byte
}

func (o *objects) next() (Row, error) {
	if err := o.skipToObject(); err != nil {
		return Row{}, err
	}
	start := o.rest.number
	row, err := o.object(start)
	if err != nil {
		return Row{}, atLine(start, err)
	}
	return row, nil
}

func (o *objects) skipToObject() (err error) {
	for {
		o.rest.text = strings.TrimLeft(o.rest.text, " \t\u00a0,")
		switch s := o.rest.text; {
		case s == "" || isComment(s):
			last := o.rest.number
			if o.rest, err = o.in.next(); errors.Is(err, io.EOF) && o.inList {
				return atLine(last, errors.New("the JSON array is not closed; is the file cut short?"))
			} else if err != nil {
				return err
			}
		case s[0] == '{':
			return nil
		case s[0] == '[' && !o.inList, s[0] == ']' && o.inList:
			o.inList, o.rest.text = !o.inList, s[1:]
		default:
			return atLine(o.rest.number, fmt.Errorf(`%s is not a JSON object such as {"command": "ls", "label": "safe"}`, quote(s)))
		}
	}
}

func (o *objects) object(start int) (Row, error) {
	if err := o.gather(); err != nil {
		return Row{}, err
	}
	var object map[string]json.RawMessage
	if err := json.Unmarshal([]byte(asUTF8(string(o.buf))), &object); err != nil {
		return Row{}, fmt.Errorf("it is not valid JSON: %w", err)
	}
	keys := make([]string, 0, len(object))
	for key := range object {
		keys = append(keys, key)
	}
	at, err := locate(keys)
	if err != nil {
		return Row{}, err
	}
	if at[commandField] < 0 {
		return Row{}, errors.New(`the object has no "command"`)
	}
	values := make([]string, len(keys))
	for f, i := range at {
		if i < 0 {
			continue
		}
		raw := object[keys[i]]
		if err := json.Unmarshal(raw, &values[i]); err == nil {
			continue
		}
		if field(f) == commandField || raw[0] == '[' || raw[0] == '{' {
			return Row{}, fmt.Errorf("%s must be a string", quote(keys[i]))
		}
		values[i] = string(raw) // true, 0 and the like
	}
	return pick(start, at, values)
}

// gather copies text into buf up to the brace that closes the object.
func (o *objects) gather() (err error) {
	o.buf = o.buf[:0]
	for depth := 0; ; {
		s, inString := o.rest.text, false
		for i := 0; i < len(s); i++ {
			switch c := s[i]; {
			case c == '"':
				inString = !inString
			case inString && c == '\\':
				i++
			case inString:
			case c == '{':
				depth++
			case c == '}':
				if depth--; depth == 0 {
					o.buf, o.rest.text = append(o.buf, s[:i+1]...), s[i+1:]
					return nil
				}
			}
		}
		if inString {
			return errors.New(`it is not valid JSON: a string is not closed; write a line break as \n and a quote as \"`)
		}
		if o.buf = append(append(o.buf, s...), '\n'); len(o.buf) > maxRow {
			return errLongRow
		}
		if o.rest, err = o.in.next(); errors.Is(err, io.EOF) {
			return errors.New("it is not valid JSON: the object is not closed")
		} else if err != nil {
			return err
		}
	}
}
