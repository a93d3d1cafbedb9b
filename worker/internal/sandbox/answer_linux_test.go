package sandbox

import (
	"bytes"
	"errors"
	"io"
	"path"
	"strings"
	"testing"

	"github.com/airlock/airlock/worker/internal/wire"
)

type frame struct {
	kind wire.Kind
	body string
}

func encode(frames ...frame) []byte {
	var b bytes.Buffer
	w := wire.NewWriter(&b)
	for _, f := range frames {
		w.Add(f.kind, []byte(f.body))
	}
	_ = w.Flush()
	return b.Bytes()
}

var (
	started, done = frame{wire.Started, ""}, frame{wire.Done, ""}
	exited        = frame{wire.Exited, string(wire.Exit{Code: 3}.Bytes())}
	opening, end  = frame{wire.Upper, "\x00\x01"}, frame{wire.End, ""}
	honest        = encode(started, frame{wire.Stdout, "out"}, frame{wire.Stderr, "err"},
		frame{wire.State, "/d\x00A=1\x00\x00\x000022\n\x00"}, exited, opening, frame{wire.Data, "upper"}, end, done)
	forged = map[string][]byte{
		"output before the start":        encode(frame{wire.Stdout, "x"}),
		"two starts":                     encode(started, started),
		"output after the exit":          encode(started, exited, frame{wire.Stdout, "x"}),
		"a failure after it":             encode(started, exited, frame{wire.Failed, "\x01x"}),
		"a short exit":                   encode(started, frame{wire.Exited, "x"}),
		"a negative time":                encode(started, frame{wire.Exited, string(wire.Exit{Time: -1}.Bytes())}),
		"another mount":                  encode(started, exited, frame{wire.Upper, "\x00\x02"}),
		"an upper directory twice":       encode(started, exited, opening, end, opening, end, done),
		"an upper directory without end": encode(started, exited, opening, done),
		"too large an upper directory":   encode(started, exited, opening, frame{wire.Data, strings.Repeat("x", 17)}),
		"a huge frame":                   {byte(wire.Stdout), 0xff, 0xff, 0xff, 0xff},
		"an unknown frame":               {0xff, 0, 0, 0, 0},
	}
)

// readAnswer checks what must hold whatever a guest sends.
func readAnswer(t *testing.T, data []byte) (output, collected string, err error) {
	var out, uppers strings.Builder
	var starts, exits, collects int
	a := &answer{
		frames: wire.NewReader(bytes.NewReader(data)), roots: map[int]string{1: "/ws"}, room: 16,
		job: &Job{Stdout: &out, Stderr: &out, Output: 8, CaptureState: true, Collect: func(root string, r io.Reader) error {
			if collects++; root != "/ws" || exits == 0 {
				t.Errorf("collected %q after %d exits", root, exits)
			}
			_, err := io.Copy(&uppers, r)
			return err
		}},
		started: func() { starts++ }, limit: func(string) {}, progress: func() {},
		exited: func(wire.Exit) bool {
			exits++
			return true
		},
	}
	err = a.read()
	if out.Len() > 8 || uppers.Len() > 16 || starts > 1 || exits > starts || collects > 1 || err == nil && exits == 0 {
		t.Errorf("%d bytes of output, %d of upper directories, %d starts, %d exits, %d upper directories, %v", out.Len(), uppers.Len(), starts, exits, collects, err)
	}
	state := parseState(a.state)
	cwd, env := state.Cwd, state.Env
	if _, err := environment("/", env); err != nil || cwd != "" && !path.IsAbs(cwd) {
		t.Errorf("the state %q, %q cannot be used: %v", cwd, env, err)
	}
	return out.String(), uppers.String(), err
}

func TestAnswers(t *testing.T) {
	if output, collected, err := readAnswer(t, honest); output != "outerr" || collected != "upper" || err != nil {
		t.Errorf("got %q, %q, %v", output, collected, err)
	}
	for cut := range honest {
		if _, _, err := readAnswer(t, honest[:cut]); err == nil {
			t.Errorf("an answer cut at byte %d passed", cut)
		}
	}
	for name, data := range forged {
		if _, _, err := readAnswer(t, data); !errors.Is(err, wire.ErrMalformed) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func FuzzAnswer(f *testing.F) {
	f.Add(honest)
	for _, data := range forged {
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) { _, _, _ = readAnswer(t, data) })
}
