package shell

import (
	"path"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// remember notes what a file holds, for a later command that reads or runs it.
func (w *walker) remember(name string, content stream) {
	if name != "" && !strings.HasPrefix(name, "/dev/") {
		w.files[path.Base(name)] = content
	}
}

func (w *walker) file(name string) stream {
	if strings.Contains(name, "/fd/") {
		return w.descriptor
	}
	if len(w.files) == 0 {
		return stream{}
	}
	return w.files[path.Base(strings.TrimPrefix(name[strings.LastIndexByte(name, '=')+1:], "@"))]
}

// redirect records r in u and sc. It returns a process that the output goes to.
func (w *walker) redirect(r *syntax.Redirect, u *Unit, sc *scope) []*syntax.ProcSubst {
	if r.N != nil && strings.HasPrefix(r.N.Value, "{") {
		w.opaque("keeps a descriptor in a variable")
	}
	if r.Op == syntax.Hdoc || r.Op == syntax.DashHdoc {
		body := w.word(r.Hdoc, *sc, heredoc)
		w.input(r, body.stream, sc)
		return nil
	}
	if r.Word != nil && len(r.Word.Parts) == 1 {
		if sink, ok := r.Word.Parts[0].(*syntax.ProcSubst); ok && sink.Op == syntax.CmdOut {
			return []*syntax.ProcSubst{sink}
		}
	}
	target := w.word(r.Word, *sc, bare)
	switch r.Op {
	case syntax.WordHdoc:
		w.input(r, target.stream, sc)
		return nil
	case syntax.RdrIn:
		u.Reads = append(u.Reads, target.text)
		content := w.file(target.text)
		w.input(r, stream{content.text, link(content.from, target.from)}, sc)
		return nil
	case syntax.DplIn:
		sc.stdin = w.descriptor
		return nil
	case syntax.DplOut:
		if strings.Trim(target.text, "0123456789-") == "" {
			return nil
		}
		if target.dynamic {
			w.opaque("redirects to a descriptor that the text does not show")
		}
		u.Writes = append(u.Writes, target.text)
	case syntax.AppOut, syntax.AppAll:
		u.Appends = append(u.Appends, target.text)
	default:
		u.Writes = append(u.Writes, target.text)
	}
	w.written(target)
	return nil
}

func (w *walker) input(r *syntax.Redirect, content stream, sc *scope) {
	if r.N == nil || r.N.Value == "0" {
		sc.stdin = content
	} else {
		w.descriptor = content
	}
}
