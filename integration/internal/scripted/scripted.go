// Package scripted runs a real coding agent against a model that follows a script.
// The agent gets a made-up key and a home of its own, and its model listens on loopback.
package scripted

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/airlock/airlock/integration/internal/hook"
	"github.com/airlock/airlock/internal/wirejson"
)

// Step is one call of a tool.
type Step struct {
	Tool string
	// Input is the tool's arguments, or a string for a tool that takes plain text.
	// A func([]string) any makes it from the results so far.
	Input any
	// Before, if not nil, runs when the agent asks for this step.
	Before func()
}

// Shell is the step that runs a command.
func Shell(kind, command string) Step {
	switch kind {
	case hook.Codex:
		return Step{Tool: "exec_command", Input: map[string]any{"cmd": command, "yield_time_ms": 30000}}
	case hook.OpenCode:
		return Step{Tool: "bash", Input: map[string]any{"command": command, "description": "A scripted step"}}
	}
	return Step{Tool: "Bash", Input: map[string]any{"command": command}}
}

// Program is the name of the agent's program.
func Program(kind string) string { return strings.TrimSuffix(kind, "-code") }

// Agent says how to run one.
type Agent struct {
	Kind string
	// Home is its HOME, and Dir its project.
	Home, Dir string
	// Env is added to an environment that is otherwise empty. It must have PATH.
	Env []string
	// Args are more options.
	Args []string
}

// Run plays the steps, and returns what the model was told of each.
func (a Agent) Run(ctx context.Context, steps ...Step) ([]string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	m := &model{steps: steps, results: make([]string, len(steps))}
	server := &http.Server{Handler: m, ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }()
	defer func() { _ = server.Close() }()

	var said strings.Builder
	cmd := a.command(ctx, "http://"+listener.Addr().String())
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &said, &said, time.Second
	// npm's launchers start the agent as their child, so the whole group must end.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	err = cmd.Run()
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.next <= len(steps) {
		output := said.String()
		return m.results, fmt.Errorf("%s ended at step %d of %d (%v): %s", Program(a.Kind), m.next, len(steps), err, output[max(len(output)-1500, 0):])
	}
	return m.results, nil
}

func (a Agent) command(ctx context.Context, url string) *exec.Cmd {
	// The model is also the proxy for all else, and refuses it.
	env := []string{"HOME=" + a.Home, "PWD=" + a.Dir, "SHELL=/bin/bash", "ANTHROPIC_API_KEY=made-up", "HTTPS_PROXY=" + url, "NO_PROXY=127.0.0.1"}
	var args []string
	switch a.Kind {
	case hook.ClaudeCode:
		args, env = []string{"-p"}, append(env, "ANTHROPIC_BASE_URL="+url, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1")
	case hook.Codex:
		args = []string{"exec", "--skip-git-repo-check", "-c", `model_provider="scripted"`,
			"-c", fmt.Sprintf(`model_providers.scripted={name="scripted",base_url="%s/v1",wire_api="responses"}`, url)}
	case hook.OpenCode:
		args, env = []string{"run", "--title", "Scripted"}, append(env,
			fmt.Sprintf(`OPENCODE_CONFIG_CONTENT={"model":"anthropic/claude-sonnet-4-5","provider":{"anthropic":{"options":{"baseURL":"%s/v1"}}}}`, url),
			"OPENCODE_DISABLE_MODELS_FETCH=1", "OPENCODE_DISABLE_AUTOUPDATE=1", "npm_config_offline=true", "npm_config_cache="+filepath.Join(a.Home, ".npm"))
	}
	cmd := exec.CommandContext(ctx, Program(a.Kind), append(append(args, "go"), a.Args...)...)
	cmd.Dir, cmd.Env = a.Dir, append(env, a.Env...)
	return cmd
}

type object = map[string]any

// model speaks Anthropic's Messages API and OpenAI's Responses API, both streamed.
type model struct {
	mu      sync.Mutex
	steps   []Step
	next    int
	results []string
}

// item is a block of a message, or an item of a response's input.
type item struct {
	Content  json.RawMessage `json:"content"`
	Output   json.RawMessage `json:"output"`
	Text     string          `json:"text"`
	ResultOf string          `json:"tool_use_id"`
	Call     string          `json:"call_id"`
}

func items(raw json.RawMessage) (list []item) {
	var plain string
	if json.Unmarshal(raw, &plain) == nil {
		return []item{{Text: plain}}
	}
	_ = json.Unmarshal(raw, &list) // anything else has none
	return list
}

func (m *model) note(id string, raw json.RawMessage) {
	var step int
	if _, err := fmt.Sscanf(id, "step_%d", &step); err != nil || step < 0 || step >= len(m.results) || m.results[step] != "" {
		return
	}
	for _, part := range items(raw) {
		m.results[step] += part.Text
	}
}

func (m *model) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var q struct {
		Tools           []struct{}
		Messages, Input []item
	}
	responses := strings.HasSuffix(r.URL.Path, "/responses")
	if !responses && !strings.HasSuffix(r.URL.Path, "/messages") || json.NewDecoder(r.Body).Decode(&q) != nil {
		http.NotFound(w, r)
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, message := range q.Messages {
		for _, block := range items(message.Content) {
			m.note(block.ResultOf, block.Content)
		}
	}
	for _, in := range q.Input {
		m.note(in.Call, in.Output)
	}
	var step Step
	id := fmt.Sprint("step_", m.next)
	if responses || len(q.Tools) > 0 { // or else it asks for a title or the like
		if m.next < len(m.steps) {
			step = m.steps[m.next]
		}
		m.next++
	}
	if input, ok := step.Input.(func([]string) any); ok {
		step.Input = input(m.results)
	}
	if step.Before != nil {
		step.Before()
	}
	w.Header().Set("Content-Type", "text/event-stream")
	send := func(event string, data object) {
		data["type"] = event
		_, _ = fmt.Fprintf(w, "event: %s\ndata: %s\n\n", event, wirejson.Must(data)) // an agent that has gone fails the run
	}
	if responses {
		respond(send, id, step)
	} else {
		message(send, id, step)
	}
}

func message(send func(string, object), id string, step Step) {
	block, delta, stop := object{"type": "text", "text": ""}, object{"type": "text_delta", "text": "Done."}, "end_turn"
	if step.Tool != "" {
		block, stop = object{"type": "tool_use", "id": id, "name": step.Tool, "input": object{}}, "tool_use"
		delta = object{"type": "input_json_delta", "partial_json": string(wirejson.Must(step.Input))}
	}
	usage := object{"input_tokens": 1, "output_tokens": 1}
	send("message_start", object{"message": object{"id": "msg_" + id, "type": "message", "role": "assistant", "model": "scripted", "content": []any{}, "usage": usage}})
	send("content_block_start", object{"index": 0, "content_block": block})
	send("content_block_delta", object{"index": 0, "delta": delta})
	send("content_block_stop", object{"index": 0})
	send("message_delta", object{"delta": object{"stop_reason": stop}, "usage": usage})
	send("message_stop", object{})
}

func respond(send func(string, object), id string, step Step) {
	out := object{"type": "message", "role": "assistant", "content": []object{{"type": "output_text", "text": "Done."}}}
	if plain, ok := step.Input.(string); ok {
		out = object{"type": "custom_tool_call", "call_id": id, "name": step.Tool, "input": plain}
	} else if step.Tool != "" {
		out = object{"type": "function_call", "call_id": id, "name": step.Tool, "arguments": string(wirejson.Must(step.Input))}
	}
	send("response.created", object{"response": object{"id": "response_" + id}})
	send("response.output_item.done", object{"item": out})
	send("response.completed", object{"response": object{"id": "response_" + id}})
}
