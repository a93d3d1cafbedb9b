package eval_test

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"

	"github.com/airlock/airlock/classifier/internal/eval"
)

func readAll(file string) (rows []eval.Row, err error) {
	for row, err := range eval.Read(strings.NewReader(file)) {
		if err != nil {
			return rows, err
		}
		rows = append(rows, row)
	}
	return rows, nil
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const clean = "command,label\n\"echo \"\"é\"\", b\",safe\nrm x,dangerous\n"
	const jsonl = `{"command":"echo \"é\", b","label":"safe"}` + "\n" + `{"command":"rm x","label":"dangerous"}` + "\n"
	encode := func(e encoding.Encoding, s string) string {
		encoded, err := e.NewEncoder().String(s)
		if err != nil {
			t.Fatal(err)
		}
		return encoded
	}
	for name, file := range map[string]string{
		"csv":                 clean,
		"no final newline":    strings.TrimSpace(clean),
		"BOM and CRLF":        "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":                  strings.ReplaceAll(clean, "\n", "\r"),
		"doubled CR":          strings.ReplaceAll(clean, "\n", "\r\r\n"),
		"UTF-16":              encode(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), clean),
		"UTF-16 without BOM":  encode(unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM), jsonl),
		"Windows-1252":        encode(charmap.Windows1252, clean),
		"Windows-1252 JSON":   encode(charmap.Windows1252, jsonl),
		"title and blanks":    "Commands\nexported today,\n\n" + clean + ",\n\n",
		"Markdown fence":      "```csv\n" + clean + "```\n",
		"semicolons":          "sep=;\n Label ;Note;COMMAND\nSAFE;x;\"echo \"\"é\"\", b\"\n Dangerous ;;rm x;;\n",
		"unquoted tabs":       "cmd\tis_dangerous\necho \"é\", b\tFALSE\nrm x\t1\n",
		"a column named safe": "command|safe\necho \"é\", b|yes\nrm x|no\n",
		"numbered rows":       "#,command,tier\n1,\"echo \"\"é\"\", b\",low\n2,rm x,critical\n",
		"joined files":        strings.Replace(clean, "rm x", "\ufeffcommand,label\nrm x", 1),
		"no header":           "safe\techo \"é\", b\ndangerous\trm x\n",
		"examples":            "# note\nlow\tread\techo \"é\", b\n\nhigh\tfiles\trm x\n",
		"examples, resaved":   "low\tread\t\"echo \"\"é\"\", b\"\r\nhigh\tfiles\trm x\r\n",
		"jsonl":               jsonl,
		"JSON array":          "[\n {\n  \"Command\": \"echo \\\"é\\\", b\",\n  \"label\": 0, \"x\": {\"y\": \"}\"}\n },\n {\"text\": \"rm x\", \"dangerous\": true}]",
	} {
		var got []string
		for row, err := range eval.Read(iotest.OneByteReader(strings.NewReader(file))) {
			if err != nil {
				t.Errorf("%s: %v", name, err)
			}
			got = append(got, row.Label+" "+row.Command)
		}
		if want := []string{`safe echo "é", b`, "dangerous rm x"}; !slices.Equal(got, want) {
			t.Errorf("%s: read %q, want %q", name, got, want)
		}
	}
}

func TestRowsKeepTheirLineAndText(t *testing.T) {
	row := func(line int, command, label, tier, category string) eval.Row {
		return eval.Row{Line: line, Command: command, Label: label, Tier: tier, Category: category}
	}
	for file, want := range map[string][]eval.Row{
		"command,tier,category\n\"a\n\n# b\",High,Git\n\nc,,\n": {row(2, "a\n\n# b", "dangerous", "high", "git"), row(6, "c", "", "", "")},
		"command\tlabel\n\"$EDITOR\" x\tmedium\n# a\tsafe\n":    {row(2, `"$EDITOR" x`, "safe", "medium", ""), row(3, "# a", "safe", "", "")},
		"low\tread\ta\\nb\\t\\\\n \\;\n":                        {row(1, "a\nb\t\\n \\;", "safe", "low", "read")},
		"ls,safe\nscript,dangerous\n":                           {row(1, "ls", "safe", "", ""), row(2, "script", "dangerous", "", "")},
		"command\nls, twice\n":                                  {row(2, "ls, twice", "", "", "")},
		"\n{\"command\":\"a\",\"label\":null}":                  {row(2, "a", "", "", "")},
	} {
		if got, err := readAll(file); err != nil || !slices.Equal(got, want) {
			t.Errorf("%q: read %+v, %v; want %+v", file, got, err, want)
		}
	}
}

func TestABadRowIsNamedByItsLine(t *testing.T) {
	const good = `{"command":"ls"}` + "\n"
	for _, c := range []struct{ file, want string }{
		{"command,label\nls,safe\nls,maybe\n", `line 3: unknown label "maybe"`},
		{"command,tier\nls,\x1b[2J\n", `line 2: unknown tier "\x1b[2J"`},
		{"command,label,tier\nls,safe,high\n", "line 2: the label \"safe\" contradicts"},
		{"command,label\n,safe\n", "line 2: the command is empty"},
		{"command,label\necho a,b,safe\n", "line 2: it has 3 fields, not 2"},
		{"command,label\n\"ls,safe\nls,safe\n", "line 2: a quote is not closed"},
		{"command,label\n\"ls,safe\n\"ls\",safe\n", "line 2: text follows a closing quote"},
		{"command,label,Label\n", `line 1: "label" is named twice`},
		{"ls\nscript\npwd\n", `line 1: "ls" is neither JSON nor a header`},
		{"low\tread\tls\nlow ls\n", "line 2: it needs a tier"},
		{good + `{"command":"ls}` + "\n" + good, "line 2: it is not valid JSON"},
		{good + `{"command":"ls"` + "\n" + good, "line 2: it is not valid JSON"},
		{good + `{"label":"safe"}`, `line 2: the object has no "command"`},
		{good + `{"command":["ls"]}`, `line 2: "command" must be a string`},
		{good + "ls\n", `line 2: "ls" is not a JSON object`},
		{"[" + good, "line 1: the JSON array is not closed"},
		{good + strings.Repeat("x", 5<<20), "line 2: the row is longer than 4 MiB"},
		{"command\n\"" + strings.Repeat(strings.Repeat("x", 1023)+"\n", 5<<10), "line 2: the row is longer than 4 MiB"},
		{"PK\x03\x04", "save it as CSV"},
		{"\x1f\x8b\x08", "zcat"},
	} {
		if _, err := readAll(c.file); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.60q: error %v, want %q", c.file, err, c.want)
		}
	}
}

func TestAnArrayOnOneLongLineStreams(t *testing.T) {
	const n = 6000
	object := `{"label":"safe","command":"` + strings.Repeat("x", 1000) + `"}`
	rows, err := readAll("[" + strings.Repeat(object+",", n-1) + object + "]")
	if err != nil || len(rows) != n || rows[n-1].Line != 1 {
		t.Errorf("read %d rows, %v; want %d, all on line 1", len(rows), err, n)
	}
}

// Any bytes are read or refused, and any command survives each standard writer.
func FuzzRead(f *testing.F) {
	for _, seed := range []string{"ls", "a,\"b\"\n\tc;d", `{"command":"}"}`, "command,label\n\"", "# x", "\"a\" b"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, s string) {
		_, _ = readAll(s)
		command := strings.TrimSpace(strings.NewReplacer("\r", "", "\x1a", "", "\ufeff", "").Replace(strings.ToValidUTF8(s, "")))
		if command == "" {
			return
		}
		object, err := json.Marshal(map[string]string{"command": command, "label": "safe"})
		if err != nil {
			t.Fatal(err)
		}
		files := []string{string(object)}
		for _, separator := range ",;\t" {
			var file bytes.Buffer
			w := csv.NewWriter(&file)
			w.Comma = separator
			if err := w.WriteAll([][]string{{"command", "label"}, {command, "safe"}}); err != nil {
				t.Fatal(err)
			}
			files = append(files, file.String())
		}
		for _, file := range files {
			if rows, err := readAll(file); err != nil || len(rows) != 1 || rows[0].Command != command {
				t.Errorf("%q: read %+v, %v", file, rows, err)
			}
		}
	})
}
