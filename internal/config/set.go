package config

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/airlock/airlock/internal/text"
)

// setting is one leaf of Config, with the rules that its tags state.
type setting struct {
	key   string
	index []int
	tag   reflect.StructTag
}

var settings = sync.OnceValue(func() []setting {
	var all []setting
	for _, section := range reflect.VisibleFields(reflect.TypeFor[Config]()) {
		name := section.Tag.Get("key")
		if name == "" {
			continue
		}
		for _, f := range reflect.VisibleFields(section.Type) {
			all = append(all, setting{name + "." + f.Tag.Get("key"), []int{section.Index[0], f.Index[0]}, f.Tag})
		}
	}
	return all
})

// Set gives a setting, such as "worker.pool", a value written as in the file.
func (c *Config) Set(key, value string) error { return c.set(key, value, ".") }

// Chosen reports whether the file, a variable or Set gave the setting a value.
func (c *Config) Chosen(key string) bool { return c.chosen[key] }

// set resolves a relative path against dir. Its errors never quote a URL or a
// plain string, which may hold a password.
func (c *Config) set(key, value, dir string) error {
	i := slices.IndexFunc(settings(), func(s setting) bool { return s.key == key })
	if i < 0 {
		return unknown(key)
	}
	s := settings()[i]
	field := reflect.ValueOf(c).Elem().FieldByIndex(s.index)
	parsed, err := s.parse(field.Interface(), value, dir)
	if err != nil {
		return fmt.Errorf("%s: %w", key, err)
	}
	v := reflect.ValueOf(parsed)
	if s.tag.Get("is") == "positive" && v.IsZero() {
		return fmt.Errorf("%s: must be more than zero", key)
	}
	field.Set(v)
	chosen := map[string]bool{}
	maps.Copy(chosen, c.chosen)
	chosen[key] = value != ""
	c.chosen = chosen
	return nil
}

// PathVariables returns the chosen paths as NAME=value, made absolute, for a
// child that works in another directory.
func (c *Config) PathVariables() []string {
	var env []string
	for _, s := range settings() {
		if s.tag.Get("is") == "path" && c.Chosen(s.key) {
			env = append(env, s.variable()+"="+reflect.ValueOf(c).Elem().FieldByIndex(s.index).String())
		}
	}
	return env
}

// Variables names the variable of every setting.
func Variables() (names []string) {
	for _, s := range settings() {
		names = append(names, s.variable())
	}
	return names
}

func (s setting) variable() string {
	return "AIRLOCK_" + strings.ToUpper(strings.ReplaceAll(s.key, ".", "_"))
}

func (c *Config) readEnv() error {
	for _, s := range settings() {
		name := s.variable()
		if value := os.Getenv(name); value != "" {
			if err := c.Set(s.key, value); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
		}
	}
	return nil
}

func unknown(key string) error {
	section, _, _ := strings.Cut(key, ".")
	var sections, siblings []string
	for _, s := range settings() {
		name, leaf, _ := strings.Cut(s.key, ".")
		sections = append(sections, name)
		if name == section {
			siblings = append(siblings, leaf)
		}
	}
	if siblings == nil {
		return fmt.Errorf("unknown section %q; the sections are %s", section, strings.Join(slices.Compact(sections), ", "))
	}
	return fmt.Errorf("unknown setting %q; %s has %s", key, section, strings.Join(siblings, ", "))
}

func (s setting) parse(kind any, value, dir string) (any, error) {
	word := strings.TrimSpace(value)
	switch kind.(type) {
	case time.Duration:
		return text.ParseDuration(word)
	case int64:
		return text.ParseSize(word)
	case int:
		n, err := strconv.Atoi(word)
		if err != nil || n < 0 {
			return nil, fmt.Errorf("%q is not a whole number of zero or more", word)
		}
		return n, nil
	case float64:
		f, ok := text.ParseAmount(word, 1)
		if !ok {
			return nil, fmt.Errorf("%q is not a number of zero or more", word)
		}
		return f, nil
	}
	if choices := strings.Fields(s.tag.Get("oneof")); len(choices) > 0 {
		if word = strings.ToLower(word); !slices.Contains(choices, word) {
			return nil, fmt.Errorf("%q is not one of %s", value, strings.Join(choices, ", "))
		}
		return word, nil
	}
	if value == "" {
		return "", nil
	}
	if schemes := strings.Fields(s.tag.Get("schemes")); len(schemes) > 0 {
		if scheme, _, ok := strings.Cut(word, "://"); !ok || !slices.Contains(schemes, scheme) {
			return nil, errors.New("the URL must start with " + strings.Join(schemes, ":// or ") + "://")
		}
		return word, nil
	}
	switch s.tag.Get("is") {
	case "path":
		return resolvePath(value, dir)
	case "address":
		if _, _, err := net.SplitHostPort(word); err != nil {
			return nil, fmt.Errorf("%q is not an address such as 127.0.0.1:8080", word)
		}
		return word, nil
	}
	return value, nil
}

func resolvePath(path, dir string) (string, error) {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		home, err := os.UserHomeDir()
		return filepath.Join(home, rest), err
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(dir, path)
	}
	return filepath.Abs(path)
}
