//go:build linux

package worker

import (
	"io/fs"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/secrets"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/changeset"
	"github.com/airlock/airlock/worker/internal/secretfiles"
)

const maskedNote = "secret values are masked with * in this output; programs read the real ones, so do not write the asterisks back"

// secretFiles is shared by the whole process, like the index that it searches.
var secretFiles secretfiles.Finder

// notOfUsers are the places in which a job that may read / sees the system's files, or its own.
var notOfUsers = []string{"/proc", "/sys", "/dev", "/tmp", "/run", "/usr/include", "/usr/lib", "/usr/share"}

// knownSecrets is what a search for secret files has found.
type knownSecrets struct {
	values []secrets.Value
	// err is the refusal if a path had too much to search. Values are then missing.
	err error
}

func (k *knownSecrets) search(root string, readable func(path string) bool) {
	values, err := secretFiles.Values(root, readable)
	if k.values = append(k.values, values...); err != nil {
		k.err = tooManySecrets(text.Line(root)+" has", err)
	}
}

func tooManySecrets(who string, limit error) error {
	return protocol.Refusal(pb.CodeTooLarge, "%s %v, so secrets cannot be masked; "+
		"in the policy, list narrower paths, deny the largest, or set mask_secrets: false", who, limit)
}

// secretsIn searches what a job with these mounts can read.
func (w *worker) secretsIn(m policy.Mounts) (known knownSecrets) {
	readable := func(path string) bool {
		return fspath.WithinAny(path, m.Listed) && !fspath.WithinAny(path, m.Deny) && !fspath.WithinAny(path, w.hidden)
	}
	roots := m.Listed
	if slices.Contains(roots, "/") {
		known.search("/", func(path string) bool { return readable(path) && !fspath.WithinAny(path, notOfUsers) })
		roots = append([]string{m.Workspace}, m.Write...) // they may lie in those
	}
	for _, root := range roots {
		if root != "" {
			known.search(root, readable)
		}
	}
	return known
}

// secretsOf adds to secretsIn what only this run sees: held changes, pushed files, and files from the host's /tmp.
func (w *worker) secretsOf(p plan) knownSecrets {
	known := w.secretsIn(p.mounts)
	own := []string{p.delta}
	if p.session != nil && !p.scratch() {
		own = append(own, p.session.Tmp())
	}
	if p.pushed() {
		own = append(own, p.session.Scratch())
	}
	for _, dir := range own {
		if dir != "" {
			known.search(dir, func(path string) bool { return fspath.Within(path, dir) })
		}
	}
	files := p.job.Request.Files
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if strings.HasPrefix(name, "/tmp/") && secrets.SecretFile(name) && !p.scratch() {
			known.values = append(known.values, secrets.Values(name, []byte(files[name]))...)
		}
	}
	known.values = append(known.values, maskedInVariables(p.state)...)
	if p.made != nil {
		known.values = append(known.values, secretFiles.Kept(p.place())...)
	}
	return known
}

func (p plan) place() secretfiles.Place {
	return secretfiles.Place{Agent: p.rules.Agent, Workspace: p.mounts.Workspace}
}

// madeSecrets returns what learns the values of the secret files that the job itself writes, or nil.
// Those in a scratch directory or the private HOME are the agent's own.
func (p plan) madeSecrets() *secretfiles.Made {
	if !p.rules.MaskSecrets || p.scratch() && !p.pushed() {
		return nil
	}
	shared := append([]string{p.workspace()}, p.roots...)
	private := []string{p.jobHome(), p.cacheMount()}
	covers := func(path string) bool { return fspath.WithinAny(path, shared) || !fspath.WithinAny(path, private) }
	return &secretfiles.Made{Covers: covers, Roots: shared}
}

// maskActivity hides variables in arguments only. The agent chooses their values, and must not hide a target from the checks.
func maskActivity(files, variables *secrets.Masker, a *pb.Activity) {
	if files == nil && variables == nil {
		return
	}
	a.Target, a.Detail, a.Args = files.Text(a.Target), files.Text(a.Detail), slices.Clone(a.Args)
	for i, arg := range a.Args {
		a.Args[i] = variables.Text(files.Text(arg))
	}
}

func maskChanges(m *secrets.Masker, changes []*pb.Change) []*pb.Change {
	if m == nil {
		return changes
	}
	masked := slices.Clone(changes)
	for i, c := range changes {
		if path, old, target := m.Text(c.Path), m.Text(c.OldPath), m.Text(c.LinkTarget); path != c.Path || old != c.OldPath || target != c.LinkTarget {
			masked[i] = proto.CloneOf(c)
			masked[i].Path, masked[i].OldPath, masked[i].LinkTarget = path, old, target
		}
	}
	return masked
}

// maskReport covers the rest of what a job can put words in. Output and activity are masked as they come.
func maskReport(m *secrets.Masker, report *work.Report) {
	report.Changes = maskChanges(m, report.Changes)
	for _, ask := range report.Asks {
		ask.Path = m.Text(ask.Path)
	}
	outcome := report.Outcome
	for _, texts := range [][]string{outcome.Files, outcome.Notes, outcome.Differences} {
		for i := range texts {
			texts[i] = m.Text(texts[i])
		}
	}
	if outcome.Error != nil {
		outcome.Error.Message = m.Text(outcome.Error.Message)
	}
}

// checkWriteBack refuses a job that put the mask where the secret was, as an agent does that saves a file as it was shown.
func checkWriteBack(m *secrets.Masker, draft *changeset.Draft) error {
	const maxChecked = 2000 // an agent writes few files from what it has read; secret files are always checked
	if m == nil {
		return nil
	}
	read := func(files fs.FS, name string) []byte {
		if info, err := fs.Stat(files, name); err != nil || !info.Mode().IsRegular() || info.Size() > secrets.MaxFile {
			return nil
		}
		data, _ := fs.ReadFile(files, name) // the job could not have read it either
		return data
	}
	checked := 0
	for _, c := range draft.Changes() {
		if c.Kind != pb.KindFile || c.Op == pb.OpDeleted || c.MetadataOnly || strings.Contains(c.Path, "/.git/objects/") {
			continue
		}
		if !secrets.SecretFile(c.Path) {
			if checked++; c.Op == pb.OpCreated || checked > maxChecked {
				continue
			}
		}
		name := strings.TrimPrefix(text.RawPath(c.Path), "/")
		if m.Overwritten(read(draft.Before(), name), read(draft.After(), name)) {
			return protocol.Refusal(pb.CodePolicyDenied, "it wrote asterisks over a secret in %s, so none of its changes can be applied; "+
				"the asterisks in output only mask the real value, so change just the lines that you mean, as with sed or >>", text.Line(c.Path))
		}
	}
	return nil
}
