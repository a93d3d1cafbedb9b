//go:build linux

package worker

import (
	"bufio"
	"bytes"
	"io"
	"math"
	"os"
	"strings"

	"github.com/airlock/airlock/internal/secrets"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/internal/work"
	"github.com/airlock/airlock/worker/internal/secretfiles"
	"github.com/airlock/airlock/worker/internal/session"
)

// A change set holds the real bytes, so it is masked as it is read. No value is
// stored for that: they come from the jobs' workspaces, and from the secret
// files in what is read, which the workspaces may not have.

// readMasker returns the masker for a read. own gives the values in what is read.
func (w *worker) readMasker(read *work.Read, own func() []secrets.Value) (*secrets.Masker, error) {
	var values []secrets.Value
	hosted := false
	for _, scope := range read.Masked {
		rules, err := w.Policies.Parse(scope.Policy)
		if err != nil {
			return nil, err
		}
		workspace := text.RawPath(scope.Workspace)
		if workspace == scratchDir {
			workspace = ""
		}
		hosted = hosted || workspace != ""
		mounts, err := rules.Resolve(w.home, workspace)
		if err != nil {
			continue // the workspace has gone, and its files with it
		}
		if mounts, err = denyBelow(rules.Policy, w.home, mounts, workspace); err != nil {
			return nil, err
		}
		known := w.secretsIn(mounts)
		if values = append(values, known.values...); known.err != nil {
			return nil, known.err
		}
		if scope.Session != "" {
			state, _ := session.Of(w.agentDir(rules.Agent), scope.Session).Peek() // one that has ended has no variables
			values = append(values, maskedInVariables(state)...)
		}
		if workspace != "" {
			values = append(values, secretFiles.Kept(secretfiles.Place{Agent: rules.Agent, Workspace: mounts.Workspace})...)
		}
	}
	// A key that a job makes in a scratch directory is its agent's own, and fetch is its only way out.
	if hosted && own != nil {
		values = append(values, own()...)
	}
	return secretFiles.Masker(values), nil
}

// fetchMasker is readMasker for one file of a change set.
func (w *worker) fetchMasker(read *work.Read, file io.ReaderAt) (*secrets.Masker, error) {
	return w.readMasker(read, func() []secrets.Value {
		if !secrets.SecretFile(read.Request.GetPath()) {
			return nil
		}
		data, _ := io.ReadAll(io.NewSectionReader(file, 0, secrets.MaxFile)) // reading the page fails likewise
		return secrets.Values(read.Request.GetPath(), data)
	})
}

// maskDiff masks a diff in its file.
func (w *worker) maskDiff(read *work.Read, file *os.File) error {
	whole := func() io.Reader { return io.NewSectionReader(file, 0, math.MaxInt64) }
	masker, err := w.readMasker(read, func() []secrets.Value { return valuesInDiff(whole()) })
	if masker == nil {
		return err
	}
	_, err = masker.Copy(io.NewOffsetWriter(file, 0), whole())
	return err
}

// valuesInDiff reads both sides of each secret file in a unified diff.
func valuesInDiff(diff io.Reader) (values []secrets.Value) {
	var name string
	var before, after []byte
	inHunk := false
	finish := func() {
		values = append(append(values, secrets.Values(name, before)...), secrets.Values(name, after)...)
		name, before, after, inHunk = "", nil, nil, false
	}
	for lines := bufio.NewReader(diff); ; {
		line, err := lines.ReadBytes('\n')
		switch {
		case bytes.HasPrefix(line, []byte("diff --git ")):
			finish()
		case bytes.HasPrefix(line, []byte("@@")):
			inHunk = true
		case !inHunk:
			path := strings.TrimRight(string(line), "\"\n")
			if (strings.HasPrefix(path, "--- ") || strings.HasPrefix(path, "+++ ")) && secrets.SecretFile(path) {
				name = path
			}
		case name != "" && len(line) > 0 && line[0] != '\\':
			if line[0] != '+' {
				before = append(before, line[1:]...)
			}
			if line[0] != '-' {
				after = append(after, line[1:]...)
			}
		}
		if err != nil {
			finish()
			return values
		}
	}
}
