package hook

import (
	"cmp"
	"strings"
)

// replacement is one edit, as Claude Code and opencode spell it.
type replacement struct {
	Old    string `json:"old_string"`
	New    string `json:"new_string"`
	All    bool   `json:"replace_all"`
	OldAlt string `json:"oldString"`
	NewAlt string `json:"newString"`
	AllAlt bool   `json:"replaceAll"`
}

// intent is what a tool means to do to one file.
type intent struct {
	path string
	// from is the file that moves to path, if any.
	from    string
	deletes bool
	// content is the whole new text; without it, edits apply in turn. With neither, the change is not known in advance.
	content *string
	edits   []replacement
	// lines says that the edits are of whole lines, and start with the line end before them.
	lines bool
}

func (c call) intents() []intent {
	if c.kind() == patchTool {
		return patchIntents(cmp.Or(c.PatchCwd, c.Cwd), cmp.Or(c.input.Patch, c.input.Command))
	}
	in := intent{path: c.path(), content: c.input.Content, edits: c.input.Edits}
	if c.input.replacement != (replacement{}) {
		in.edits = append(in.edits, c.input.replacement)
	}
	return []intent{in}
}

// patchIntents reads an apply_patch. Each hunk becomes an edit.
func patchIntents(dir, patch string) (intents []intent) {
	for line := range strings.Lines(patch) {
		header, name, _ := strings.Cut(strings.TrimSpace(line), ":")
		path, last := absolute(dir, strings.TrimSpace(name)), len(intents)-1
		switch {
		case strings.HasPrefix(line, " ") && last >= 0 && intents[last].lines:
			intents[last].addLine(line)
		case header == "*** Add File":
			intents = append(intents, intent{path: path, content: new("")})
		case header == "*** Update File":
			intents = append(intents, intent{path: path, lines: true})
		case header == "*** Delete File":
			intents = append(intents, intent{path: path, deletes: true})
		case last < 0:
		case header == "*** Move to":
			intents[last].from, intents[last].path = intents[last].path, path
		case intents[last].content != nil && strings.HasPrefix(line, "+"):
			*intents[last].content += line[1:]
		case intents[last].lines && !strings.HasPrefix(line, "***"):
			intents[last].addLine(line)
		}
	}
	return intents
}

func (in *intent) addLine(line string) {
	if len(in.edits) == 0 || strings.HasPrefix(line, "@@") {
		in.edits = append(in.edits, replacement{Old: "\n", New: "\n"})
	}
	switch hunk := &in.edits[len(in.edits)-1]; line[0] {
	case '-':
		hunk.Old += line[1:]
	case '+':
		hunk.New += line[1:]
	case ' ', '\n':
		line = strings.TrimPrefix(line, " ")
		hunk.Old, hunk.New = hunk.Old+line, hunk.New+line
	}
}

// predict returns the file's new text, if that follows from the call beyond doubt. The agents also match text loosely.
func (in intent) predict(before string) (after string, exact bool) {
	if in.content != nil {
		return *in.content, true
	}
	start := ""
	if in.lines {
		start = "\n"
		if strings.Contains(before, "\r\n") {
			start = "\r\n"
		}
	}
	after = start + before
	for _, e := range in.edits {
		if in.lines && e.Old == e.New {
			continue // a line that only says where the next hunk is
		}
		if in.lines && e.Old == "\n" {
			return "", false // it has no context
		}
		old, replacement := cmp.Or(e.Old, e.OldAlt), cmp.Or(e.New, e.NewAlt)
		if strings.Contains(after, "\r\n") && !strings.Contains(old+replacement, "\r") {
			old, replacement = strings.ReplaceAll(old, "\n", "\r\n"), strings.ReplaceAll(replacement, "\n", "\r\n")
		}
		switch first := strings.Index(after, old); {
		case old == "" && after == "":
			after = replacement
		case old != "" && first >= 0 && (e.All || e.AllAlt || first == strings.LastIndex(after, old)):
			after = strings.ReplaceAll(after, old, replacement)
		default:
			return "", false
		}
	}
	return strings.TrimPrefix(after, start), len(in.edits) > 0 && in.from == ""
}
