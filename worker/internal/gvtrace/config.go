package gvtrace

import (
	"encoding/json"
	"strconv"

	"github.com/airlock/airlock/internal/secrets"
	"github.com/airlock/airlock/worker/internal/syscalls"
)

// layouts has a letter for each argument in a call's strace line: d for a descriptor with its path, p for a
// pointer with what it points to, and x for a plain value.
var layouts = map[string]string{
	"unlink": "p", "rmdir": "p", "unlinkat": "dpx", "rename": "pp", "renameat": "dpxp", "renameat2": "dpxpx",
	"mkdir": "px", "mkdirat": "dpx", "mknod": "pxx", "mknodat": "dpxx", "link": "pp", "linkat": "dpxpx",
	"symlink": "pp", "symlinkat": "pdp", "chmod": "px", "fchmodat": "dpx", "chown": "pxx", "lchown": "pxx",
	"fchownat": "dpxxx", "truncate": "px", "openat2": "dppx", "sendto": "dxxxpx",
}

// loggedCalls are this architecture's calls that need the log, by number.
func loggedCalls() map[uint64]syscalls.FileCall {
	calls := map[uint64]syscalls.FileCall{}
	for _, c := range append(syscalls.FileCalls(),
		syscalls.FileCall{Name: "openat2", Kind: syscalls.Open, Path: 1, At: true},
		syscalls.FileCall{Name: "sendto", Kind: syscalls.Connect, Path: 4},
	) {
		if layouts[c.Name] != "" { // gVisor has no fchmodat2
			calls[uint64(syscalls.Number(c.Name))] = c
		}
	}
	return calls
}

// podInitConfig is the file for runsc's --pod-init-config.
func podInitConfig(endpoint string, allOpens bool) ([]byte, error) {
	type point struct {
		Name     string   `json:"name"`
		Optional []string `json:"optional_fields,omitempty"`
		Context  []string `json:"context_fields"`
	}
	who, where, dirPath := []string{"group_id"}, []string{"group_id", "thread_id", "cwd"}, []string{"fd_path"}
	opener := where
	if allOpens {
		opener = append([]string{"time"}, where...) // without it, Airlock's gVisor leaves out files that were opened to be read
	}
	raw := func(number int, when string) string { return "syscall/sysno/" + strconv.Itoa(number) + "/" + when }
	points := []point{
		{"sentry/clone", nil, who},
		{"sentry/execve", nil, where},
		{raw(syscalls.Number("execve"), "enter"), nil, who},
		{raw(syscalls.Number("execveat"), "enter"), nil, who},
		{"syscall/execve/exit", nil, where},
		{"syscall/execveat/exit", dirPath, where},
		{"syscall/openat/exit", dirPath, opener},
		{"syscall/connect/exit", nil, where},
		{"syscall/bind/exit", nil, where},
	}
	if syscalls.Number("open") >= 0 {
		points = append(points, point{"syscall/open/exit", nil, where}, point{"syscall/creat/exit", nil, where})
	}
	for number := range loggedCalls() {
		points = append(points, point{raw(int(number), "exit"), nil, where})
	}
	// A full socket holds the job up for about two seconds before a point is dropped.
	sink := map[string]any{"endpoint": endpoint, "retries": 400, "backoff": "100us", "backoff_max": "5ms"}
	sink["content_names"], sink["content_hints"] = secrets.FileNames, secrets.FileHints
	return json.Marshal(map[string]any{"trace_session": map[string]any{
		"name": "Default", "points": points, "sinks": []any{map[string]any{"name": "remote", "config": sink}},
	}})
}
