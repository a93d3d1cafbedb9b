package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/airlock/airlock/internal/text"
)

const (
	fileVersion = 1
	maxFileSize = 1 << 20
)

func (c *Config) readFile(file string) error {
	f, err := os.Open(file)
	if err != nil {
		return fmt.Errorf("read the configuration: %w", err)
	}
	defer func() { _ = f.Close() }()
	data, err := io.ReadAll(io.LimitReader(f, maxFileSize+1))
	if err != nil {
		return fmt.Errorf("read the configuration: %w", err)
	}
	if len(data) > maxFileSize {
		return fmt.Errorf("%s: a configuration file holds at most 1 MiB", file)
	}
	if err := c.decode(data, filepath.Dir(file)); err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	return nil
}

// decode walks the document itself, so that a value means the same in the
// file, in a variable and in a flag, and every error has a line.
func (c *Config) decode(data []byte, dir string) error {
	data, err := text.Decode(data)
	if err != nil {
		return err
	}
	var doc, extra yaml.Node
	dec := yaml.NewDecoder(bytes.NewReader(data))
	if err := dec.Decode(&doc); errors.Is(err, io.EOF) {
		return nil
	} else if err != nil {
		return err
	}
	if err := dec.Decode(&extra); err == nil && extra.Content[0].Tag != "!!null" {
		return fmt.Errorf("line %d: a second document; keep all settings in one", extra.Line)
	} else if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	root := doc.Content[0]
	// The version goes first: a newer file's unknown keys are not the cause.
	if err := eachKey(root, checkVersion); err != nil {
		return err
	}
	return eachKey(root, func(section string, line int, body *yaml.Node) error {
		if section == "version" {
			return nil
		}
		if !isSection(section) {
			return fmt.Errorf("line %d: %w", line, unknown(section))
		}
		return eachKey(body, func(key string, line int, value *yaml.Node) error {
			key = section + "." + key
			if value.Tag == "!!null" && isSetting(key) {
				return nil
			}
			if value.Kind != yaml.ScalarNode && isSetting(key) {
				return fmt.Errorf("line %d: %s takes a single value", line, key)
			}
			if err := c.set(key, value.Value, dir); err != nil {
				return fmt.Errorf("line %d: %w", line, err)
			}
			return nil
		})
	})
}

func checkVersion(key string, line int, value *yaml.Node) error {
	if key != "version" {
		return nil
	}
	switch n, err := strconv.Atoi(value.Value); {
	case err != nil || n < 1:
		return fmt.Errorf("line %d: version must be %d", line, fileVersion)
	case n > fileVersion:
		return fmt.Errorf("line %d: version %d is newer than this Airlock reads (%d); upgrade Airlock", line, n, fileVersion)
	}
	return nil
}

func eachKey(node *yaml.Node, visit func(key string, line int, value *yaml.Node) error) error {
	if node.Tag == "!!null" {
		return nil
	}
	if node.Kind != yaml.MappingNode {
		return fmt.Errorf("line %d: expected lines of \"key: value\"", node.Line)
	}
	seen := map[string]int{}
	for i := 0; i < len(node.Content); i += 2 {
		key, value := node.Content[i], node.Content[i+1]
		name := strings.ReplaceAll(strings.ToLower(key.Value), "-", "_")
		if first, ok := seen[name]; ok {
			return fmt.Errorf("line %d: %q was already set on line %d", key.Line, name, first)
		}
		seen[name] = key.Line
		if value.Alias != nil {
			value = value.Alias
		}
		if err := visit(name, key.Line, value); err != nil {
			return err
		}
	}
	return nil
}

func isSection(name string) bool {
	return slices.ContainsFunc(settings(), func(s setting) bool { return strings.HasPrefix(s.key, name+".") })
}

func isSetting(key string) bool {
	return slices.ContainsFunc(settings(), func(s setting) bool { return s.key == key })
}
