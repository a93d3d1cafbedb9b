package hook

// A file tool runs on the host after the hook has looked at its arguments. The
// check is worth nothing if the two can read those differently, and opencode
// hands the hook whatever its model wrote. So a call with two readings is refused.

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/airlock/airlock/internal/text"
)

// fileArguments are those of [input] that say what a file tool does. encoding/json takes them in any case, and the tools do not.
var fileArguments = []string{
	"file_path", "filePath", "notebook_path", "path", "pattern", "command", "patchText", "content", "edits",
	"old_string", "new_string", "replace_all", "oldString", "newString", "replaceAll",
}

// checkArguments refuses a call whose arguments the tool and the hook might read differently.
func (h Hook) checkArguments(c call) error {
	var given map[string]json.RawMessage
	_ = json.Unmarshal(c.Input, &given) // readCall has refused all but an object, or none
	for key := range given {
		if i := slices.IndexFunc(fileArguments, func(name string) bool { return strings.EqualFold(name, key) }); i >= 0 && key != fileArguments[i] {
			return refuse("the argument %s is spelled %s", text.Line(key), fileArguments[i])
		}
	}
	in := c.input
	searches := c.kind() == searchTool || c.kind() == listTool
	if several(in.File != "", in.FileAlt != "", in.Notebook != "", in.Path != "" || searches) ||
		several(in.Patch != "", in.Command != "") ||
		several(in.Content != nil, len(in.Edits) > 0, in.Old+in.New != "" || in.All, in.OldAlt+in.NewAlt != "" || in.AllAlt) {
		return refuse("the call has arguments of another tool; send only those of %s", text.Line(c.Tool))
	}
	names := []string{in.File + in.FileAlt + in.Notebook + in.Path}
	for line := range strings.Lines(in.Patch) { // Codex's patches are checked again as it writes
		if _, name, found := strings.Cut(line, ":"); found && strings.HasPrefix(line, "*** ") {
			names = append(names, strings.Trim(name, " \t\r\n"))
		}
	}
	for _, name := range names {
		if err := h.checkSpelling(c.Cwd, name); err != nil {
			return err
		}
	}
	return nil
}

func several(cases ...bool) bool {
	first := slices.Index(cases, true)
	return first >= 0 && slices.Contains(cases[first+1:], true)
}

// checkSpelling refuses a path that may lead a tool elsewhere than [absolute] says.
func (h Hook) checkSpelling(dir, name string) error {
	if name != strings.TrimFunc(name, func(r rune) bool { return unicode.IsSpace(r) || r == '\uFEFF' }) {
		return refuse("the path %.200q starts or ends with white space, which tools may drop; use the shell", name)
	}
	path := name
	switch first, rest, _ := strings.Cut(name, "/"); {
	case first == "~" && h.Kind != ClaudeCode:
		return refuse("this tool may not expand ~; give an absolute path")
	case first == "~":
		path = absolute(dir, first) + "/" + rest
	case !filepath.IsAbs(name):
		path = dir + "/" + name
	}
	at := "/"
	for part := range strings.SplitSeq(path, "/") {
		if part == ".." { // the kernel goes up from a link's target, and filepath.Clean from the link
			if info, err := os.Lstat(at); err == nil && info.Mode()&fs.ModeSymlink != 0 {
				return refuse("%s has .. after a symbolic link; give the path without it", text.Line(name))
			}
		}
		at = filepath.Join(at, part)
	}
	return nil
}

// maxInput allows for the whole file that an edit's answer repeats.
const maxInput = 64 << 20

type call struct {
	Session string          `json:"session_id"`
	Cwd     string          `json:"cwd"`
	Event   string          `json:"hook_event_name"`
	Tool    string          `json:"tool_name"`
	ID      string          `json:"tool_use_id"`
	Input   json.RawMessage `json:"tool_input"`
	Output  json.RawMessage `json:"tool_response"`
	Prompt  string          `json:"prompt_id"`
	Turn    string          `json:"turn_id"`
	Mode    string          `json:"permission_mode"`
	Why     string          `json:"reason"`
	// Codex says whether a call goes to an environment, and where a patch's paths start.
	Remote   bool   `json:"tool_target_is_remote"`
	PatchCwd string `json:"workspace_cwd"`

	input input
}

// input has the arguments of all the tools, as Claude Code and opencode spell them.
type input struct {
	Command     string  `json:"command"`
	Description string  `json:"description"`
	Timeout     float64 `json:"timeout"`
	Background  bool    `json:"run_in_background"`

	File     string  `json:"file_path"`
	FileAlt  string  `json:"filePath"`
	Notebook string  `json:"notebook_path"`
	Path     string  `json:"path"`
	Pattern  string  `json:"pattern"`
	Patch    string  `json:"patchText"`
	Content  *string `json:"content"`
	replacement
	Edits []replacement `json:"edits"`
}

func (c call) kind() toolKind { return tools[strings.ToLower(c.Tool)] }

// path is the file or directory that a tool names.
func (c call) path() string {
	return absolute(c.Cwd, cmp.Or(c.input.File, c.input.FileAlt, c.input.Notebook, c.input.Path))
}

func readCall(input io.Reader) (c call, err error) {
	data, err := io.ReadAll(io.LimitReader(input, maxInput+1))
	if err != nil {
		return c, fmt.Errorf("read the call: %w", err)
	}
	if len(data) > maxInput {
		return c, fmt.Errorf("the call has more than %d bytes", maxInput)
	}
	if data, err = text.Decode(data); err != nil {
		return c, fmt.Errorf("standard input, %w", err)
	}
	if err := json.Unmarshal(data, &c); err != nil {
		return c, fmt.Errorf("standard input is not the JSON of a %s call: %w", BeforeTool, err)
	}
	switch c.Event = cmp.Or(c.Event, BeforeTool); {
	case c.Event == SessionEnd:
	case c.Event != BeforeTool && c.Event != AfterTool:
		return c, fmt.Errorf("the event is %.40q; install this hook under %s", c.Event, BeforeTool)
	case c.Tool == "":
		return c, errors.New("the call has no tool_name")
	case c.kind() != otherTool && len(c.Input) > 0:
		if err := json.Unmarshal(c.Input, &c.input); err != nil {
			return c, fmt.Errorf("tool_input has the wrong type: %w", err)
		}
	}
	return c, nil
}
