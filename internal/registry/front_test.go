package registry

import (
	"testing"
	"time"
)

func TestOpensSandboxesOfFormat1(t *testing.T) {
	started := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	opensAs(t, "sandbox", FrontSession{
		ID: "ia", Agent: "bot", Image: "tools", Metadata: map[string]string{"k": "v"}, Env: map[string]string{"A": "1"},
		StartedAt: started, EndAt: started.Add(time.Hour), PublicPorts: new(true), Internet: new(false), Ended: true,
	})
	opensAs(t, "watcher", Watcher{Path: "/home/user", Recursive: true, Entries: true, Seen: map[string]Look{"a": {Kind: "file", Size: 1, Mode: 0o644, Modified: 2}}})
}
