package gvtrace

import (
	"bytes"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/airlock/airlock/worker/internal/syscalls"
)

const (
	// maxRecord holds four paths in which every byte is escaped.
	maxRecord = 128 << 10
	// maxWaiting bounds the strace lines that no point has claimed yet, with lineCost added for each.
	maxWaiting, lineCost = 4 << 20, 64
	maxRefused           = 1 << 16
	maxWarnings          = 4096
)

// A record is cut at these marks and not at line ends, which are written apart and can interleave. Neither
// can occur within a JSON string.
var recordStart, recordEnd = []byte(`{"msg":"`), []byte(`","level":"`)

// logReader picks what it needs out of runsc's JSON log.
type logReader struct {
	unread   []byte
	lines    map[uint32][]string // strace lines, by thread
	waiting  int
	refused  []int // call numbers
	warnings []byte
	dropped  int64
}

func (r *logReader) feed(b []byte) {
	r.unread = append(r.unread, b...)
	rest := r.unread
	for {
		end := bytes.Index(rest, recordEnd)
		level := end + len(recordEnd)
		if end < 0 || level == len(rest) {
			break
		}
		if start := bytes.Index(rest[:end], recordStart); start >= 0 && end-start <= maxRecord {
			r.record(rest[start+len(recordStart)-1:end+1], rest[level] == 'w')
		} else { // the end of one that was too long
			r.dropped++
		}
		rest = rest[level:]
	}
	r.unread = append(r.unread[:0], rest[max(0, len(rest)-maxRecord):]...)
}

// record takes one quoted message: `"file.go:12] [pid(inner):tid(inner)] text"`.
func (r *logReader) record(quoted []byte, warning bool) {
	from := func(file string) bool { return bytes.HasPrefix(quoted[1:], []byte(file)) }
	switch {
	case warning:
		r.warnings = append(append(r.warnings, quoted...), '\n')
		r.warnings = append(r.warnings[:0], r.warnings[max(0, len(r.warnings)-maxWarnings):]...)
	case from("remote.go:"):
		// The sink does not count a point that it could not encode.
		if _, text, _ := bytes.Cut(quoted, []byte("] ")); bytes.HasPrefix(text, []byte("Marshal(")) {
			r.dropped++
		}
	case from("task_syscall.go:"):
		_, text := r.taskLine(quoted)
		digits := strings.TrimSuffix(strings.TrimPrefix(text, "Syscall "), ": denied by seccomp")
		switch number, err := strconv.Atoi(digits); {
		case err != nil || syscalls.Absent(number):
		case len(r.refused) < maxRefused:
			r.refused = append(r.refused, number)
		default:
			r.dropped++
		}
	case from("strace.go:") && bytes.Contains(quoted, []byte(") = ")):
		thread, text := r.taskLine(quoted)
		if r.waiting > maxWaiting { // a point that misses its line counts as dropped
			clear(r.lines)
			r.waiting = 0
		}
		r.lines[thread] = append(r.lines[thread], strings.Clone(text))
		r.waiting += len(text) + lineCost
	}
}

func (r *logReader) taskLine(quoted []byte) (thread uint32, text string) {
	var msg string
	if json.Unmarshal(quoted, &msg) != nil {
		r.dropped++
		return 0, ""
	}
	_, msg, _ = strings.Cut(msg, "] [")
	ids, text, _ := strings.Cut(msg, "] ")
	_, ids, _ = strings.Cut(ids, ":")
	ids, _, _ = strings.Cut(ids, "(")
	n, _ := strconv.ParseUint(strings.TrimSpace(ids), 10, 32)
	return uint32(n), text
}

// take removes a thread's lines up to the first that matches, or all of them: their points have passed.
func (r *logReader) take(thread uint32, match func(string) bool) bool {
	lines := r.lines[thread]
	found := slices.IndexFunc(lines, match)
	n := found + 1
	if found < 0 {
		n = len(lines)
	}
	for _, line := range lines[:n] {
		r.waiting -= len(line) + lineCost
	}
	clear(lines[:n])
	if r.lines[thread] = lines[n:]; n == len(lines) {
		delete(r.lines, thread)
	}
	return found >= 0
}
