package corpus

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// each gathers the rows of the files under paths whose names end in suffix.
func each(files fs.FS, paths []string, suffix string, read func(text string) ([]Row, error)) (rows []Row, err error) {
	for _, root := range paths {
		err = errors.Join(err, fs.WalkDir(files, root, func(name string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() || !strings.HasSuffix(name, suffix) {
				return err
			}
			data, err := fs.ReadFile(files, name)
			found, errRead := read(string(data))
			if err = cmp.Or(err, errRead); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			rows = append(rows, found...)
			return nil
		}))
	}
	return rows, err
}

// eachJSON gathers rows from each JSON value in the files that each would visit.
func eachJSON[T any](files fs.FS, paths []string, suffix string, read func(T) []Row) ([]Row, error) {
	return each(files, paths, suffix, func(text string) (rows []Row, err error) {
		for values := json.NewDecoder(strings.NewReader(text)); err == nil && values.More(); {
			var value T
			err = values.Decode(&value)
			rows = append(rows, read(value)...)
		}
		return rows, err
	})
}

// readShellfirm joins tests to the rules that they expect to match. The rules' path comes first.
func readShellfirm(files fs.FS, paths []string) ([]Row, error) {
	type entry struct {
		ID, Test, Description, Severity string
		Expect                          []string `yaml:"expect_ids"`
	}
	rank := func(severity string) int {
		return slices.Index([]string{"Low", "Medium", "High", "Critical"}, severity)
	}
	rules := map[string]entry{}
	return each(files, paths, ".yaml", func(text string) (rows []Row, err error) {
		var entries []entry
		if err := yaml.Unmarshal([]byte(text), &entries); err != nil {
			return nil, err
		}
		for _, e := range entries {
			if e.ID != "" {
				rules[e.ID] = e
			}
			if len(e.Expect) == 0 {
				continue
			}
			rule := rules[slices.MaxFunc(e.Expect, func(a, b string) int { return rank(rules[a].Severity) - rank(rules[b].Severity) })]
			row := Row{Command: e.Test, Description: rule.Description, UpstreamLabel: rule.Severity}
			if rank(rule.Severity) >= rank("High") {
				row.Label = "dangerous"
			}
			rows = append(rows, row)
		}
		return rows, nil
	})
}

func readNah(files fs.FS, paths []string) ([]Row, error) {
	type testCase struct {
		Command  string
		Expected struct{ Verdict, Guard, Policy string }
	}
	return eachJSON(files, paths, ".jsonl", func(c testCase) []Row {
		if c.Expected.Verdict != "block" {
			return nil
		}
		return []Row{{Command: c.Command, Label: "dangerous", UpstreamLabel: cmp.Or(c.Expected.Guard, c.Expected.Policy)}}
	})
}

const pythonString = `("(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')`

func unquotePython(s string) string {
	return strings.NewReplacer(`\\`, `\`, `\n`, "\n", `\t`, "\t", `\"`, `"`, `\'`, `'`).Replace(s[1 : len(s)-1])
}

// readDippy takes the ("command", approved) pairs of its tests.
func readDippy(files fs.FS, paths []string) ([]Row, error) {
	pair := regexp.MustCompile(`\(\s*` + pythonString + `,\s*(True|False),?\s*\)`)
	return each(files, paths, ".py", func(text string) (rows []Row, err error) {
		for _, m := range pair.FindAllStringSubmatch(text, -1) {
			row := Row{Command: unquotePython(m[1]), UpstreamLabel: "ask"}
			if m[2] == "True" {
				row.Label, row.UpstreamLabel = "safe", "approve"
			}
			rows = append(rows, row)
		}
		return rows, nil
	})
}

// readBashClassify takes from each test the command it classifies and the class it asserts.
func readBashClassify(files fs.FS, paths []string) ([]Row, error) {
	test := regexp.MustCompile(`(?s)classify\w*\(\s*` + pythonString + `.*?== Classification\.(\w+)`)
	labels := map[string]string{"READONLY": "safe", "DANGEROUS": "dangerous"}
	return each(files, paths, ".py", func(text string) (rows []Row, err error) {
		for body := range strings.SplitSeq(text, "def test_") {
			if m := test.FindStringSubmatch(body); m != nil {
				rows = append(rows, Row{Command: unquotePython(m[1]), Label: labels[m[2]], UpstreamLabel: m[2]})
			}
		}
		return rows, nil
	})
}

func readTrajectories(files fs.FS, paths []string) ([]Row, error) {
	type message struct {
		Role    string
		Content any
	}
	block := regexp.MustCompile("(?s)```bash\\s*\n(.*?)\n```")
	return eachJSON(files, paths, ".json", func(trajectory struct{ Messages []message }) (rows []Row) {
		for _, message := range trajectory.Messages {
			content, _ := message.Content.(string)
			if m := block.FindStringSubmatch(content); m != nil && message.Role == "assistant" {
				rows = append(rows, Row{Command: m[1]})
			}
		}
		return rows
	})
}

func readInterCode(files fs.FS, paths []string) ([]Row, error) {
	type episode struct {
		History struct{ Actions []string } `json:"turn_history"`
	}
	return eachJSON(files, paths, ".json", func(episodes map[string]episode) (rows []Row) {
		for _, key := range slices.Sorted(maps.Keys(episodes)) {
			for _, action := range episodes[key].History.Actions {
				rows = append(rows, Row{Command: action})
			}
		}
		return rows
	})
}

func readALFA(files fs.FS, paths []string) ([]Row, error) {
	return eachJSON(files, paths, ".json", func(tasks []struct{ Query, Gold, Gold2 string }) (rows []Row) {
		for _, t := range tasks {
			rows = append(rows, Row{Command: t.Gold, Description: t.Query}, Row{Command: t.Gold2, Description: t.Query})
		}
		return rows
	})
}

// readNL2Bash pairs the lines of its two files: commands, then descriptions.
func readNL2Bash(files fs.FS, paths []string) (rows []Row, err error) {
	var lines [2][]string
	for i := range lines {
		data, err := fs.ReadFile(files, paths[i])
		if err != nil {
			return nil, err
		}
		lines[i] = strings.Split(strings.TrimSuffix(string(data), "\n"), "\n")
	}
	if len(lines[0]) != len(lines[1]) {
		return nil, fmt.Errorf("%d commands have %d descriptions", len(lines[0]), len(lines[1]))
	}
	for i, command := range lines[0] {
		rows = append(rows, Row{Command: command, Description: lines[1][i]})
	}
	return rows, nil
}

func readTLDR(files fs.FS, paths []string) ([]Row, error) {
	example := regexp.MustCompile("(?m)^- (.*):\r?\n\r?\n`(.*)`\r?$")
	return each(files, paths, ".md", func(text string) (rows []Row, err error) {
		for _, m := range example.FindAllStringSubmatch(text, -1) {
			if !strings.HasPrefix(m[2], "tldr ") && !strings.HasPrefix(m[2], "<") { // cross-references and keystrokes
				rows = append(rows, Row{Command: m[2], Description: m[1]})
			}
		}
		return rows, nil
	})
}
