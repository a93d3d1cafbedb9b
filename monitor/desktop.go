package monitor

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/review"
	"github.com/airlock/airlock/internal/routine"
	"github.com/airlock/airlock/internal/secrets"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/monitor/internal/console"
)

// notifySpacing keeps notifications apart. Jobs that are held in between share the next one.
const notifySpacing = 3 * time.Second

// wantsDesktop is true for a home's own stack that was started in a desktop session.
func wantsDesktop(cfg *config.Config) bool {
	if cfg.Review.Desktop != "auto" {
		return cfg.Review.Desktop == "on"
	}
	_, noBus := os.Stat(filepath.Join(os.Getenv("XDG_RUNTIME_DIR"), "bus"))
	session := os.Getenv("DISPLAY")+os.Getenv("WAYLAND_DISPLAY")+os.Getenv("DBUS_SESSION_BUS_ADDRESS") != "" || noBus == nil
	return session && !cfg.Chosen("nats.url")
}

// startDesktop tells the person at this machine of each job that starts to wait.
func (m *monitor) startDesktop() {
	if !wantsDesktop(m.Config) {
		return
	}
	_, told := m.newlyHeld(nil) // a restart does not announce old jobs again
	var warn sync.Once
	m.onHeld(func(ctx context.Context) {
		var fresh []*record.Job
		if fresh, told = m.newlyHeld(told); len(fresh) == 0 {
			return
		}
		base, _ := console.Address(m.Config) // without a console, the notification names a command
		if err := notify(ctx, notice(fresh, base)); err != nil && ctx.Err() == nil {
			warn.Do(func() {
				m.Log.Warn("could not show a desktop notification; install notify-send, or set review.desktop to off", "error", err)
			})
		}
		routine.Sleep(ctx, notifySpacing)
	})
}

// newlyHeld returns the held jobs that have not been announced, and the runs of all held jobs.
func (m *monitor) newlyHeld(told map[string]bool) (fresh []*record.Job, held map[string]bool) {
	held = map[string]bool{}
	for _, seen := range m.Jobs.Select(func(j *record.Job) bool { return job.PhaseOf(j) == job.Held }) {
		held[seen.Run()] = true
		if !told[seen.Run()] {
			fresh = append(fresh, seen.Job)
		}
	}
	return fresh, held
}

type notification struct{ title, body string }

// plainText keeps an agent's words from being markup, or from getting escapes, which notify-send expands.
var plainText = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", `\`, `\\`, "://", ":\u200b//")

// notice words a notification. Its link holds no login, since any local user can read a program's arguments.
func notice(jobs []*record.Job, consoleURL string) notification {
	r := jobs[0].Result
	shown := func(s string) string { return plainText.Replace(text.Line(text.Clip(secrets.Redact(s), 120))) }
	n := notification{fmt.Sprintf("Airlock: a %s job of %s waits for you", r.Tier, r.Agent), shown(review.Effect(r)) + "\n" + shown(r.Command) + "\n"}
	page := "/#/job/" + r.Id
	if len(jobs) > 1 {
		n.title, page = fmt.Sprintf("Airlock: %d more jobs wait for you", len(jobs)), "/#/inbox"
	}
	if consoleURL == "" {
		n.body += "Run 'airlock review'."
	} else {
		n.body += consoleURL + page
	}
	return n
}

func notify(ctx context.Context, n notification) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	cmd := exec.CommandContext(ctx, "notify-send", "--app-name=Airlock", "--icon=dialog-warning", "--", n.title, n.body)
	cmd.WaitDelay = time.Second
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %.200s", err, out)
	}
	return nil
}
