//go:build agents

package integration_test

import (
	"regexp"
	"strconv"
	"testing"

	"github.com/airlock/airlock/integration/internal/hook"
)

func TestCodexTypesIntoATerminal(t *testing.T) {
	eachAgent(t, []string{hook.Codex}, func(t *testing.T, u *user) {
		u.init()
		types := func(keys string) step {
			return tool("write_stdin", func(results []string) any {
				session := 0
				if found := regexp.MustCompile(`session ID (\d+)`).FindStringSubmatch(results[0]); found != nil {
					session, _ = strconv.Atoi(found[1])
				}
				return args{"session_id": session, "chars": keys, "yield_time_ms": 4000}
			})
		}
		u.play(u.agent(),
			u.sh("python3 -q").with("tty", true).with("yield_time_ms", 4000),
			types("import os, time; print(os.isatty(0), os.getenv('HOST_ONLY'), open('typed', 'w').write('x' * 42)); time.sleep(600)\n").says("True None 42"),
			u.sh("wc -c typed").says("42"),
			types("\x03").says("KeyboardInterrupt"),
			types("exit(3)\n").says("code 3"))
	})
}
