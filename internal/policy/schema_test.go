package policy

import (
	"encoding/json"
	"maps"
	"slices"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
	"go.yaml.in/yaml/v3"

	"github.com/airlock/airlock/internal/wirejson"
)

// variants calls visit with the document changed in one place: each value
// replaced by each probe, each key removed, and an unknown key added.
func variants(node any, probes []any, visit func(any)) {
	for _, probe := range probes {
		visit(probe)
	}
	switch node := node.(type) {
	case map[string]any:
		extra := maps.Clone(node)
		extra["unknown"] = true
		visit(extra)
		for name, member := range node {
			changed := maps.Clone(node)
			variants(member, probes, func(v any) { changed[name] = v; visit(changed) })
			delete(changed, name)
			visit(changed)
		}
	case []any:
		for i, item := range node {
			changed := slices.Clone(node)
			variants(item, probes, func(v any) { changed[i] = v; visit(changed) })
		}
	}
}

func TestSchemaAgreesWithReader(t *testing.T) {
	var s jsonschema.Schema
	if err := json.Unmarshal(Schema(), &s); err != nil {
		t.Fatal(err)
	}
	validator, err := s.Resolve(nil)
	if err != nil {
		t.Fatal(err)
	}
	var full any
	if err := yaml.Unmarshal([]byte(fixture(t, "v1.yaml")), &full); err != nil {
		t.Fatal(err)
	}
	// The reader alone checks how the keys of one host fit together.
	beyondSchema := []string{"tcp needs a port", "an empty list would permit"}
	probes := []any{nil, true, false, 0, 1, -1, 2.5, 1 << 30, "", "word", "none", "two words", "/path", "5m", "5/m", "5GiB", []any{}, []any{nil}, map[string]any{}}
	outcomes := map[bool]int{}
	variants(full, probes, func(document any) {
		data := wirejson.Must(document)
		var plain any
		if err := json.Unmarshal(data, &plain); err != nil {
			t.Fatal(err)
		}
		_, fault := parse("p.json", data)
		invalid := validator.Validate(plain)
		outcomes[fault == nil]++
		if fault != nil && slices.ContainsFunc(beyondSchema, func(part string) bool { return wildcard("*"+part+"*", fault.Message) }) {
			return
		}
		if (fault == nil) != (invalid == nil) {
			t.Errorf("reader: %v\nschema: %v", fault, invalid)
		}
	})
	if outcomes[true] < 100 || outcomes[false] < 100 {
		t.Errorf("too few variants, by whether they were accepted: %v", outcomes)
	}
}
