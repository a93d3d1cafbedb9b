package hook

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"regexp"
	"strconv"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/internal/shell"
	"github.com/airlock/airlock/internal/text"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

const (
	// textSample is as much as the agents' tools show at once.
	textSample = 256 << 10
	// binarySample is enough to tell one image from another.
	binarySample = 1 << 10
)

// checkRead lets a tool read a path on the host only if a job sees the same there.
// That one test covers the policy's paths, the sandbox's own files and masked secrets.
func (s *session) checkRead(ctx context.Context, named string) error {
	path, err := s.locate(named)
	if err != nil || s.agentsOwn(path, false) {
		return err
	}
	want, isDir, err := sample(path)
	missing := errors.Is(err, fs.ErrNotExist)
	argv := []string{"head", "-c", strconv.Itoa(max(len(want), 1)), path}
	switch {
	case missing && (!fspath.Within(path, tmp) || fspath.Within(path, s.root())):
		return nil // the tool says so
	case isDir:
		argv = []string{"ls", "-d", path + "/."}
	case err != nil && !missing:
		return refuse("%v", err)
	}
	q := &pb.Request{Command: shell.Join(argv), Reason: "Read " + text.Clip(s.short(path), maxReason)}
	s.ticket.fill(q)
	call, err := s.prepare(q)
	if err != nil {
		return err
	}
	r, got, err := s.run(ctx, q)
	if err == nil && call.before == nil { // or else the command that runs the script carries it again, with its mode
		err = call.remember(r)
	}
	switch {
	case err != nil:
		return err
	case r.Status != pb.StatusCompleted:
		return refuse("%s", s.explain(r))
	case missing && r.GetExitCode() != 0:
		return nil
	case r.GetMasked():
		return refuse("%s holds secrets. Read it with cat in the shell, which masks them, and change single lines with sed", text.Line(named))
	case r.GetExitCode() == 0 && (isDir || !missing && bytes.HasPrefix(got, want) && (len(want) > 0 || len(got) == 0)):
		return nil
	case r.GetExitCode() == 0:
		return refuse("the sandbox has its own %s. Read it in the shell, or copy it into the workspace there", text.Line(named))
	}
	return refuse("the policy does not let you read %s. The user can list it under sandbox.filesystem.read with '%s'", text.Line(named), s.editPolicy())
}

// sample reads the start of a file.
func sample(path string) (data []byte, isDir bool, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, false, err
	}
	defer func() { _ = file.Close() }()
	if info, err := file.Stat(); err == nil && info.IsDir() {
		return nil, true, nil
	}
	data, err = io.ReadAll(io.LimitReader(file, textSample))
	if bytes.IndexByte(data, 0) >= 0 {
		data = data[:min(len(data), binarySample)]
	}
	return data, false, err
}

var foundFile = regexp.MustCompile(`(?m)^(/.*):$`)

// searchAgain replaces the results of opencode's grep with those of a job that searches the same files.
func (s *session) searchAgain(ctx context.Context, c call) (*answer, error) {
	var found string
	if err := json.Unmarshal(c.Output, &found); err != nil {
		return nil, refuse("the search's results cannot be checked; use grep in the shell")
	}
	var a answer
	a.Output.Event, a.Output.Result = AfterTool, "No files found"
	argv := []string{"grep", "-nHsIP", "-e", c.input.Pattern}
	matches := foundFile.FindAllStringSubmatch(found, -1)
	if len(matches) == 0 {
		return &a, nil
	}
	if s.agentsOwn(resolved(c.path()), false) {
		return nil, nil
	}
	for _, match := range matches {
		argv = append(argv, match[1])
	}
	r, out, err := s.run(ctx, &pb.Request{Argv: argv, Reason: "Search " + text.Clip(s.short(c.path()), maxReason)})
	switch {
	case err != nil:
		return nil, err
	case r.Status != pb.StatusCompleted:
		return nil, refuse("%s", s.explain(r))
	case len(out)+len(r.Stderr) > 0:
		a.Output.Result = text.Clip(string(bytes.ToValidUTF8(out, []byte("\uFFFD")))+r.Stderr, 50<<10)
	}
	return &a, nil
}
