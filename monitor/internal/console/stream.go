package console

import (
	"net/http"
	"time"

	"github.com/airlock/airlock/internal/wirejson"
)

// stream is an answer in JSON Lines, each of which is sent at once.
type stream struct{ w http.ResponseWriter }

func newStream(w http.ResponseWriter) stream {
	w.Header().Set("Content-Type", "application/jsonl")
	w.Header().Set("X-Accel-Buffering", "no") // nginx would hold the lines back
	return stream{w}
}

func (s stream) send(value any) error {
	line, err := wirejson.Marshal(value)
	if err != nil {
		return err
	}
	control := http.NewResponseController(s.w)
	if err := control.SetWriteDeadline(time.Now().Add(30 * time.Second)); err != nil {
		return err
	}
	if _, err := s.w.Write(append(line, '\n')); err != nil {
		return err
	}
	return control.Flush()
}
