// Package grant says what a remembered approval covers. It is pure.
//
// A grant is about one effect of one agent's jobs, never about a command's text.
package grant

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/airlock/airlock/internal/fspath"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// Scopes of a grant.
const (
	Session = "session"
	Always  = "always"
)

// Kinds of effect.
const (
	Delete    = "delete"
	Overwrite = "overwrite"
	Write     = "write"
	RunsLater = "runs_later"
	Request   = "request"
)

// MaxEffects is how many effects one approval may grant. Nobody would read more.
const MaxEffects = 32

// OnPath returns the effect of a kind on a file or, with a slash at the path's end, on all of a directory.
func OnPath(kind, path string) *pb.Effect {
	words := map[string]string{Delete: "deletions", Overwrite: "overwrites", Write: "edits and new files", RunsLater: "changes"}[kind]
	switch {
	case strings.HasSuffix(path, "/"):
		words += " under " + path
	case kind == Write:
		words = "writing " + path
	case kind == RunsLater:
		words += " to " + path + ", which runs later"
	default:
		words += " of " + path
	}
	return &pb.Effect{Kind: kind, Path: path, Description: words}
}

// Covers reports whether a granted effect includes another.
func Covers(granted, wanted *pb.Effect) bool {
	switch {
	case granted.Kind != wanted.Kind && (granted.Kind != Overwrite || wanted.Kind != Write):
		return false
	case granted.Kind == Request:
		return proto.Equal(granted.Request, wanted.Request)
	case strings.HasSuffix(granted.Path, "/"):
		return fspath.Within(wanted.Path, granted.Path)
	}
	return granted.Path == wanted.Path
}

// Set is the grants that count for one job.
type Set []*pb.Grant

// For picks, from an agent's grants, those that count for a job of the session.
func For(grants []*pb.Grant, session string) Set {
	return slices.DeleteFunc(slices.Clone(grants), func(g *pb.Grant) bool { return g.Scope != Always && g.GetSession() != session })
}

// Covering returns the grants that together cover all the effects, or nil if one is left over.
func (s Set) Covering(effects ...*pb.Effect) (used Set) {
	for _, wanted := range effects {
		i := slices.IndexFunc(s, func(g *pb.Grant) bool { return Covers(g.Effect, wanted) })
		if i < 0 {
			return nil
		}
		used = used.With(s[i])
	}
	return used
}

// With adds the grants that the set lacks.
func (s Set) With(grants ...*pb.Grant) Set {
	for _, g := range grants {
		if !slices.Contains(s, g) {
			s = append(s, g)
		}
	}
	return s
}

// Words names the grants and their authors, for a job's message and the audit.
func (s Set) Words() string {
	var names []string
	for _, g := range s[:min(len(s), MaxEffects)] {
		names = append(names, "grant "+g.Id+" of "+g.Author)
	}
	return strings.Join(names, ", ")
}
