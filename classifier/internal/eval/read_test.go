package eval_test

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"

	"github.com/airlock/airlock/classifier/internal/eval"
	"github.com/airlock/airlock/internal/text"
)

func readAll(file string) (rows []eval.Row, err error) {
	for row, err := range (eval.Format{}).Read(strings.NewReader(file)) {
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
		for row, err := range (eval.Format{}).Read(iotest.OneByteReader(strings.NewReader(file))) {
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
		{"command,label\n\"ls,safe\n\"ls\",safe\n", "line 2: a quote is not closed, or text follows it"},
		{"command,label,Label\n", `line 1: "label" is named twice`},
		{"prompt,verdict\nls,allow\n", `line 1: "prompt,verdict" has no column "command"; name it with --columns`},
		{"prompt;verdict\nls;allow\npwd;allow\n", `has no column "command"`},
		{"ls,safe,read\npwd,safe,read\n", `has no column "command"`},
		{"command,label\nls,safe\n\"a\ncaf\xe9\",safe\n", "line 4: it is not UTF-8 text"},
		{"[\n{\"command\":\n\"caf\xe9\"}]", "line 3: it is not UTF-8 text"},
		{"l\x00s\x00", "--encoding utf-16le"},
		{"low\tread\tls\nlow ls\n", "line 2: it needs a tier"},
		{good + `{"command":"ls}` + "\n" + good, "line 2: it is not valid JSON"},
		{good + `{"command":"ls"` + "\n" + good, "line 2: it is not valid JSON"},
		{good + `{"label":"safe"}`, `line 2: the object has no "command"`},
		{good + `{"command":["ls"]}`, `line 2: "command" must be a string`},
		{good + "ls\n", `line 2: "ls" mixes JSON objects with other lines`},
		{"[" + good, "line 1: it is not valid JSON"},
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

func TestFormats(t *testing.T) {
	var western text.Encoding
	if err := western.Set("windows-1252"); err != nil {
		t.Fatal(err)
	}
	type names = map[string]string
	verdicts := names{"Allow": "safe", "block": "critical", "ask": "none"}
	for _, c := range []struct {
		format     eval.Format
		file, want string
	}{
		{eval.Format{Encoding: western}, "command;label\ncaf\xe9;safe\n", "2 safe café"},
		{eval.Format{}, "# mine\nls\n\nscript\n[ -f x ]\n{ ls; }\necho a,b\n", "2  ls|4  script|5  [ -f x ]|6  { ls; }|7  echo a,b"},
		{eval.Format{}, "ls | text\npwd\n\n# commands\nmake; script\n", "1  ls | text|2  pwd|5  make; script"},
		{eval.Format{}, "[ \"$a\" ]\n./script\n", `1  [ "$a" ]|2  ./script`},
		{eval.Format{}, "env|sort\nls | wc\npwd;ls\ncd a; ls\n", "1  env|sort|2  ls | wc|3  pwd;ls|4  cd a; ls"},
		{eval.Format{Lines: true}, "command,label\n{\"a\"}\n", `1  command,label|2  {"a"}`},
		{eval.Format{}, `["ls", "pwd"]`, "1  ls|1  pwd"},
		{eval.Format{}, "{\n \"command\": \"ls\"\n}\n{\n \"command\": \"pwd\"\n}\n", "1  ls|4  pwd"},
		{eval.Format{}, "Commands,\nid,command\n1,ls\n", "3  ls"},
		{eval.Format{}, "My list\n\ncommand\nls\n", "4  ls"},
		{
			eval.Format{Columns: names{"command": "Shell text", "label": "verdict", "tier": ""}, Labels: verdicts},
			"tier,shell_text,text,verdict\ngold,ls,x,ALLOW\ngold,rm x,x,block\ngold,make,x,ask\n", "2 safe ls|3 dangerous rm x|4  make",
		},
		{eval.Format{Columns: names{"command": "call.input.line"}}, `{"call":{"input":{"line":"ls"}},"label":0}`, "1 safe ls"},
		{eval.Format{Columns: names{"command": "3", "label": "1"}, Labels: names{"1": "safe"}}, "1;x;ls\n1;y;pwd\n", "1 safe ls|2 safe pwd"},
		{eval.Format{Columns: names{"label": "truth"}}, "command,label\nls,safe\n", `line 1: the header has no column "truth"`},
		{eval.Format{Columns: names{"command": "what"}}, "ls\n", `line 1: "ls" has no column "what"`},
		{eval.Format{Labels: names{"a": "b"}}, "ls\n", `the label "a" cannot mean "b"; use safe, dangerous, a tier or none`},
		{eval.Format{Live: true}, "command,label\nls,maybe\n,\n,safe\npwd,\n", "2  ls|line 4: the command is empty; fill it in or remove the row|5  pwd"},
	} {
		var got []string
		for row, err := range c.format.Read(strings.NewReader(c.file)) {
			if err != nil {
				got = append(got, err.Error())
			} else {
				got = append(got, fmt.Sprintf("%d %s %s", row.Line, row.Label, row.Command))
			}
		}
		if got := strings.Join(got, "|"); got != c.want {
			t.Errorf("%q: read %q, want %q", c.file, got, c.want)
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
		command := strings.TrimSpace(strings.NewReplacer("\r", "", "\x1a", "", "\x00", "", "\ufeff", "").Replace(strings.ToValidUTF8(s, "")))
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
