package gitread

import (
	"errors"
	"fmt"
	"strings"
)

// Setting is one assignment of a git configuration file. Section and Key are
// in lower case.
type Setting struct{ Section, Subsection, Key, Value string }

var errSyntax = errors.New("bad syntax")

// Config reads a configuration file, without following its includes.
func (f Files) Config(abs string) ([]Setting, error) {
	data, err := f.ReadOptional(abs, 1<<20)
	if err != nil {
		return nil, err
	}
	settings, err := ParseConfig(string(data))
	if err != nil {
		return nil, fmt.Errorf("reading git settings %s: %w", abs, err)
	}
	return settings, nil
}

// ParseConfig must see every setting that git sees, so it refuses what it is unsure of.
func ParseConfig(text string) (settings []Setting, err error) {
	if strings.Contains(text, "\x00") {
		return nil, errSyntax
	}
	text = strings.ReplaceAll(strings.TrimPrefix(text, "\ufeff"), "\r\n", "\n")
	var current Setting
	for {
		switch text = strings.TrimLeft(text, " \t\r\n"); {
		case text == "":
			return settings, nil
		case text[0] == '#' || text[0] == ';':
			_, text, _ = strings.Cut(text, "\n")
		case text[0] == '[':
			current, text, err = parseHeader(text[1:])
		default:
			current.Key, text = parseName(text, "-")
			current.Value, text = "true", strings.TrimLeft(text, " \t")
			if rest, assigns := strings.CutPrefix(text, "="); assigns && current.Key != "" {
				current.Value, text, err = parseValue(rest)
			} else if current.Key == "" || text != "" && text[0] != '\n' {
				err = errSyntax
			}
			settings = append(settings, current)
		}
		if err != nil {
			return nil, err
		}
	}
}

func parseName(text, signs string) (name, rest string) {
	rest = strings.TrimLeftFunc(text, func(r rune) bool {
		return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || strings.ContainsRune(signs, r)
	})
	return strings.ToLower(text[:len(text)-len(rest)]), rest
}

func parseHeader(text string) (header Setting, rest string, err error) {
	name, text := parseName(text, "-.")
	header.Section, header.Subsection, _ = strings.Cut(name, ".")
	if rest, closed := strings.CutPrefix(text, "]"); closed {
		return header, rest, nil
	}
	text, quoted := strings.CutPrefix(strings.TrimLeft(text, " \t"), `"`)
	var subsection []byte
	for i := 0; quoted && i+1 < len(text); i++ {
		if text[i] == '"' {
			if text[i+1] != ']' {
				break
			}
			header.Subsection += string(subsection)
			return header, text[i+2:], nil
		}
		if text[i] == '\\' {
			i++
		}
		if text[i] == '\n' {
			break
		}
		subsection = append(subsection, text[i])
	}
	return header, "", errSyntax
}

func parseValue(text string) (value, rest string, err error) {
	var out []byte
	quoted, blanks, i := false, 0, 0
	for ; i < len(text) && text[i] != '\n'; i++ {
		c := text[i]
		if !quoted && (c == '#' || c == ';') {
			_, rest, _ = strings.Cut(text[i:], "\n")
			return string(out), rest, nil
		}
		if !quoted && (c == ' ' || c == '\t' || c == '\r') {
			blanks++
			continue
		}
		for ; blanks > 0 && len(out) > 0; blanks-- {
			out = append(out, ' ')
		}
		switch blanks = 0; {
		case c == '"':
			quoted = !quoted
		case c != '\\':
			out = append(out, c)
		case i+1 == len(text):
		case text[i+1] == '\n':
			i++
		default:
			i++
			escape := strings.IndexByte(`ntb\"`, text[i])
			if escape < 0 {
				return "", "", errSyntax
			}
			out = append(out, "\n\t\b\\\""[escape])
		}
	}
	if quoted {
		return "", "", errSyntax
	}
	return string(out), text[i:], nil
}
