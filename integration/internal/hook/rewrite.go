package hook

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/airlock/airlock/internal/wirejson"
)

const (
	// maxLine is just under what Linux lets the argument of `bash -c` hold.
	maxLine = 126 << 10
	// claudeTimeout is how long Claude Code lets a call take that does not say.
	claudeTimeout = 2 * time.Minute
)

// rewrite turns a shell call into `airlock run`. It is all that a hook can do by itself, without what init installs.
func (h Hook) rewrite(c call) (*answer, error) {
	t, err := h.shellTicket(c)
	if err != nil {
		return nil, err
	}
	args := []string{"--hook", h.Kind, "--workspace", t.Root, "--cwd", c.Cwd, "--session", t.Session, "--shell-state-only"}
	if t.Turn != "" {
		args = append(args, "--turn", t.Turn)
	}
	if t.Background {
		args = append(args, "--background")
	} else if limit := h.timeout(c.input.Timeout); limit > 0 {
		args = append(args, "--timeout", limit.String())
	}
	if t.Reason != "" {
		args = append(args, "--reason", t.Reason)
	}
	line := h.line([]string{"run"}, append(args, "--", c.input.Command)...)
	if len(line) > maxLine {
		return nil, fmt.Errorf("the command has %d bytes once quoted and the limit is %d; write it to a file and run that", len(line), maxLine)
	}
	a := decision("allow", "")
	// The answer replaces the whole input, so the rest is repeated.
	if err := json.Unmarshal(c.Input, &a.Output.Input); err != nil {
		return nil, errors.New("tool_input is not an object")
	}
	a.Output.Input["command"] = wirejson.Must(line)
	return a, nil
}

// timeout ends a job a little before its agent gives up on the call, so that
// the agent still hears why. It is zero where the agent's patience is unknown.
func (h Hook) timeout(milliseconds float64) time.Duration {
	limit := time.Duration(min(max(milliseconds, 0), 1e9) * float64(time.Millisecond))
	if limit == 0 && h.Kind == ClaudeCode {
		limit = claudeTimeout
	}
	return limit - min(limit/10, 5*time.Second)
}
