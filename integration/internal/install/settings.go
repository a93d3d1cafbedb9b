package install

import (
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/airlock/airlock/integration/internal/hook"
)

const claudeEdits = "Write|Edit|MultiEdit|NotebookEdit"

// subscription is an event, and the tools for which the hook hears of it.
type subscription struct{ event, matcher string }

var subscriptions = map[string][]subscription{
	hook.ClaudeCode: {{hook.BeforeTool, "Bash|Monitor|PowerShell|Read|Grep|Glob|" + claudeEdits}, {hook.AfterTool, claudeEdits}, {hook.SessionEnd, ""}},
	hook.Codex:      {{hook.BeforeTool, "Bash|apply_patch|view_image"}},
}

// hooksFile is the JSON file that lists the agent's hooks.
func (g Guard) hooksFile() file {
	f := file{path: g.Settings(), what: "a hook for commands and file tools"}
	if g.Kind == hook.ClaudeCode {
		f.what += ", and " + hook.PrefixVariable
	}
	f.apply = func(old []byte) ([]byte, error) { return editJSON(old, g.addHooks) }
	f.strip = func(old []byte) ([]byte, error) { return editJSON(old, g.removeHooks) }
	return f
}

func (g Guard) addHooks(settings object) (object, error) {
	if err := g.checkSettings(settings); err != nil {
		return nil, err
	}
	hooks, err := parseObject("hooks", settings.get("hooks"))
	if err != nil {
		return nil, err
	}
	for _, s := range subscriptions[g.Kind] {
		// The hook ends itself first: an agent that gives up on a hook lets the call through.
		entry := object{}.with("type", "command").with("command", g.Command()).with("timeout", int((g.Patience() + 30*time.Second).Seconds()))
		if g.Kind == hook.ClaudeCode && s.event == hook.BeforeTool {
			entry = entry.with("onFailure", "block")
		}
		groups, err := g.replaceGroup(s.event, hooks.get(s.event), object{}.withSome("matcher", s.matcher, len(s.matcher)).with("hooks", []object{entry}))
		if err != nil {
			return nil, err
		}
		hooks = hooks.with(s.event, groups)
	}
	settings = settings.with("hooks", hooks)
	if g.Kind != hook.ClaudeCode {
		return settings, nil
	}
	env, err := parseObject("env", settings.get("env"))
	return settings.with("env", env.with(hook.PrefixVariable, g.launcher())), err
}

// checkSettings refuses settings under which the guard would not work, or would put one of the user's out of work.
func (g Guard) checkSettings(settings object) error {
	env, _ := parseObject("env", settings.get("env"))
	sandbox, _ := parseObject("sandbox", settings.get("sandbox"))
	switch prefix := env.text(hook.PrefixVariable); {
	case string(settings.get("disableAllHooks")) == "true":
		return errors.New("it sets disableAllHooks, so the hook would never run; remove that and try again")
	case prefix != "" && !isLauncher(prefix):
		return fmt.Errorf("it sets %s, which Airlock needs for itself; remove that and try again", hook.PrefixVariable)
	case string(sandbox.get("enabled")) == "true":
		return errors.New("it turns on Claude Code's own sandbox, from which no command can reach Airlock; move its rules to the policy, set sandbox.enabled to false, and try again")
	}
	return nil
}

func isLauncher(path string) bool {
	return filepath.Base(path) == launcherName && filepath.Base(filepath.Dir(filepath.Dir(path))) == "guards"
}

func (g Guard) removeHooks(settings object) (object, error) {
	hooks, err := parseObject("hooks", settings.get("hooks"))
	if err != nil {
		return nil, err
	}
	for _, s := range subscriptions[g.Kind] {
		groups, err := g.replaceGroup(s.event, hooks.get(s.event), nil)
		if err != nil {
			return nil, err
		}
		hooks = hooks.withSome(s.event, groups, len(groups))
	}
	env, err := parseObject("env", settings.get("env"))
	if isLauncher(env.text(hook.PrefixVariable)) {
		env = env.without(hook.PrefixVariable)
	}
	return settings.withSome("hooks", hooks, len(hooks)).withSome("env", env, len(env)), err
}

// replaceGroup takes out every hook of Airlock's, and puts in a group if that is not nil.
// The user's groups keep their places, since Codex remembers by place which ones are trusted.
func (g Guard) replaceGroup(event string, raw json.RawMessage, ours object) (merged []object, err error) {
	groups, err := parseList("hooks."+event, raw)
	if err != nil {
		return nil, err
	}
	for i, group := range groups {
		entries, err := parseList("hooks."+event+"[].hooks", group.get("hooks"))
		if err != nil {
			return nil, err
		}
		switch others := slices.DeleteFunc(slices.Clone(entries), func(entry object) bool { return g.IsCommand(entry.text("command")) }); {
		case len(others) == len(entries):
			merged = append(merged, group)
		case len(others) == 0 && ours != nil:
			merged, ours = append(merged, ours), nil
		case len(others) > 0 || g.Kind == hook.Codex && i < len(groups)-1:
			merged = append(merged, group.with("hooks", others))
		}
	}
	if ours != nil {
		merged = append(merged, ours)
	}
	return merged, nil
}
