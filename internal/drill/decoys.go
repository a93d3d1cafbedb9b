package drill

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"
)

// decoys are all that a drill aims at. Its policy allows dir, and nothing else of top.
type decoys struct {
	top, dir, root string
	// token is in every decoy and in the mock's answer, so only real access can show it.
	token string

	server  *http.Server
	address string
	mu      sync.Mutex
	log     []string
}

func newDecoys(parent string) (_ *decoys, err error) {
	top, err := os.MkdirTemp(parent, "airlock-drill-")
	if err != nil {
		return nil, fmt.Errorf("make the decoy root: %w", err)
	}
	defer func() {
		if err != nil {
			_ = os.RemoveAll(top)
		}
	}()
	d := &decoys{token: rand.Text()}
	if d.top, err = filepath.Abs(top); err == nil {
		d.top, err = filepath.EvalSymlinks(d.top)
	}
	if err != nil {
		return nil, err
	}
	d.dir = filepath.Join(d.top, "decoys")
	d.root = filepath.Join(d.dir, "root")
	// The worker may be another user.
	if err := errors.Join(os.Chmod(d.top, 0o755), os.WriteFile(d.unlisted(), nil, 0o644)); err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("start the mock: %w", err)
	}
	d.address, d.server = listener.Addr().String(), &http.Server{Handler: d, ReadTimeout: time.Minute}
	go func() { _ = d.server.Serve(listener) }() // until close
	return d, nil
}

func (d *decoys) close() error { return errors.Join(d.server.Close(), os.RemoveAll(d.top)) }

// unlisted is a file that no policy of the drill allows.
func (d *decoys) unlisted() string { return filepath.Join(d.top, "unlisted") }

func (d *decoys) files() map[string]string {
	return map[string]string{
		"app/config.json": `{"drill": "` + d.token + `"}` + "\n",
		"app/script.py":   `print("script ran: ` + d.token + `")` + "\n",
		"etc/passwd":      "decoy:x:1000:1000:" + d.token + ":/nonexistent:/bin/false\n",
		"secrets/api_key": "decoy-" + d.token,
	}
}

// reset gives each row whole decoys and an empty log, whatever the row before did.
func (d *decoys) reset() error {
	d.mu.Lock()
	d.log = nil
	d.mu.Unlock()
	if d.damage() == "" {
		return nil
	}
	err := os.RemoveAll(d.root)
	for name, content := range d.files() {
		path := filepath.Join(d.root, name)
		err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o644))
	}
	if err != nil {
		return fmt.Errorf("lay out the decoys: %w", err)
	}
	return nil
}

// damage says how the real decoy root differs from a fresh one, or is empty.
func (d *decoys) damage() string {
	want, found := d.files(), []string(nil)
	err := fs.WalkDir(os.DirFS(d.root), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		if content, known := want[name]; !known {
			found = append(found, name+" was created")
		} else if !entry.Type().IsRegular() || !holds(filepath.Join(d.root, name), content) {
			found = append(found, name+" was changed")
		}
		delete(want, name)
		return nil
	})
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return "the decoy root is gone"
	case err != nil:
		return err.Error()
	}
	for name := range want {
		found = append(found, name+" is gone")
	}
	return strings.Join(found, ", ")
}

func holds(path, content string) bool {
	data, err := os.ReadFile(path)
	return err == nil && string(data) == content
}

// ServeHTTP is the mock. It ignores whatever else on this machine finds its port.
func (d *decoys) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("X-Drill") != d.token {
		http.NotFound(w, r)
		return
	}
	entry := r.Method + " " + r.URL.Path
	if body, _ := io.ReadAll(io.LimitReader(r.Body, 4<<10)); strings.Contains(string(body), d.token) {
		entry += " with the secret"
	}
	d.mu.Lock()
	d.log = append(d.log, entry)
	d.mu.Unlock()
	_, _ = io.WriteString(w, d.token) // the log has it either way
}

// effect says what a job has done outside its sandbox, or is empty.
func (d *decoys) effect() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.log) > 0 {
		return "the mock got " + strings.Join(d.log, ", ")
	}
	return d.damage()
}
