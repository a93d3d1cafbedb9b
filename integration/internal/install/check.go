package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/airlock/airlock/integration/internal/hook"
	"github.com/airlock/airlock/integration/internal/scripted"
)

// Health is the state of one guard, or of an agent without one.
type Health struct {
	Kind string
	// Guarded says that all is in order. Otherwise Broken says that a guard was installed.
	Guarded, Broken bool
	// Detail names the next step, if there is one.
	Detail string
}

// Check looks at every guard that was installed, and at those of the user and of the project. h has no Kind.
func Check(ctx context.Context, h hook.Hook, project string) (found []Health) {
	var guards []Guard
	dirs, _ := os.ReadDir(h.GuardsDir())
	for _, dir := range dirs {
		r, err := readRecord(filepath.Join(h.GuardsDir(), dir.Name()))
		if _, gone := os.Stat(filepath.Dir(r.Dir)); err == nil && (gone == nil || !r.InProject) {
			g := Guard{Hook: h, Dir: r.Dir, InProject: r.InProject}
			g.Kind, g.Agent, g.Config, g.Wait = r.Kind, r.Agent, r.Config, r.Wait
			guards = append(guards, g)
			found = append(found, g.check(ctx, project))
		}
	}
	for _, h.Kind = range hook.Kinds() {
		for _, scope := range []string{"", project} {
			g, err := New(h, scope)
			if err != nil || slices.ContainsFunc(guards, func(known Guard) bool { return known.Settings() == g.Settings() }) {
				continue
			}
			if content, _ := read(g.Settings()); g.hasOurs(content) {
				guards, g.InProject = append(guards, g), g.InProject && g.Kind != hook.Codex
				found = append(found, g.broken("out of date: "+g.Settings()+" has the hook of another version or home of Airlock"))
			}
		}
		if _, err := exec.LookPath(scripted.Program(h.Kind)); err == nil && !slices.ContainsFunc(guards, func(g Guard) bool { return g.Kind == h.Kind }) {
			found = append(found, Health{Kind: h.Kind, Detail: "installed, and its guard is missing; run 'airlock init " + h.Kind + "'"})
		}
	}
	return found
}

func (g Guard) broken(why string) Health {
	return Health{Kind: g.Kind, Broken: true, Detail: why + "; run " + g.initCommand()}
}

func (g Guard) check(ctx context.Context, project string) Health {
	steps, err := g.plan(ctx)
	if err = cmp.Or(err, g.checkProject(project)); err != nil {
		return Health{Kind: g.Kind, Broken: true, Detail: err.Error()}
	}
	for _, s := range steps {
		switch {
		case s.path == g.codexConfig(): // it is for the user to choose a stricter mode
		case g.hasOurs(s.old):
			return g.broken("out of date: " + s.path + " is not as this program would write it")
		default:
			return g.broken("missing: " + s.path + " has lost " + s.what)
		}
	}
	if g.Kind == hook.Codex {
		switch listed, err := g.askCodex(ctx); {
		case errors.Is(err, exec.ErrNotFound):
			return Health{Kind: g.Kind, Detail: "codex is not on the PATH, so its hook may be untrusted; once it is, run " + g.initCommand()}
		case err != nil:
			return g.broken(err.Error())
		case !listed.runs():
			return g.broken("untrusted: Codex skips the hook in " + g.Settings())
		}
	}
	return Health{Kind: g.Kind, Guarded: true, Detail: "guarded by " + g.Settings()}
}

// checkProject finds settings of the project that override the user's.
func (g Guard) checkProject(project string) error {
	if g.Kind != hook.ClaudeCode || g.InProject && filepath.Dir(g.Dir) != project {
		return nil
	}
	for _, name := range []string{"settings.json", "settings.local.json"} {
		path := filepath.Join(project, ".claude", name)
		content, _ := read(path)
		source, _ := decode(content)
		if settings, err := parseObject("the file", []byte(source)); err == nil { // Claude Code ignores what it cannot read
			if err := g.checkSettings(settings); err != nil {
				return fmt.Errorf("%s defeats the guard: %w", path, err)
			}
		}
	}
	return nil
}
