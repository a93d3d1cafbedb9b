package e2b

import (
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"mime"
	"net/http"
	"path"
	"strings"

	"github.com/airlock/airlock/internal/protocol"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

const (
	maxUploads     = 10_000 // files in one request
	metadataHeader = "x-metadata-"
)

func download(w http.ResponseWriter, r *http.Request) error {
	c := callOf(r.Context())
	name, begun := c.filePath(r.URL.Query().Get("path")), false
	// What a sandbox wrote must not run as a page of this host.
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": path.Base(name)}))
	err := c.reach(func(t tree) error {
		return t.Read(r.Context(), name, writerFunc(func(p []byte) error {
			begun = true
			_, err := w.Write(p)
			return err
		}))
	})
	if err != nil && begun {
		panic(http.ErrAbortHandler) // so that the client does not take a part for the whole
	}
	return err
}

type written struct {
	Name     string            `json:"name"`
	Type     string            `json:"type"`
	Path     string            `json:"path"`
	Metadata map[string]string `json:"metadata,omitempty"`
}

// upload takes one file as the body, or several as a form. Together they may be as large as what a job may write.
func upload(w http.ResponseWriter, r *http.Request) (err error) {
	ctx, c, given := r.Context(), callOf(r.Context()), r.URL.Query().Get("path")
	limit := c.rules.Limits.Disk
	if r.ContentLength > limit {
		return &http.MaxBytesError{Limit: limit}
	}
	if r.Body, err = decompressed(r); err != nil {
		return err
	}
	r.Body = http.MaxBytesReader(w, r.Body, limit)
	var all []written
	metadata := metadataOf(r.Header)
	err = eachFile(r, func(name string, content io.Reader) error {
		switch name = cmp.Or(given, name); {
		case name == "":
			return invalid("a file needs a path")
		case given != "" && len(all) > 0:
			return invalid("the query names one path, and the form has several files")
		case len(all) == maxUploads:
			return protocol.Refusal(pb.CodeTooLarge, "the form has more than %d files", maxUploads)
		}
		name = c.absolute(name)
		all = append(all, written{path.Base(name), "file", name, metadata})
		return c.write(ctx, c.filePath(name), content, metadata)
	})
	if err != nil {
		return err
	}
	return reply(w, http.StatusOK, all)
}

// write stores a file directly or through a job. Unlike reach, it must choose before it reads the content, which comes only once.
func (c call) write(ctx context.Context, name string, content io.Reader, metadata map[string]string) error {
	if _, err := c.addTop(ctx, path.Dir(name)); err != nil {
		return err
	}
	direct := c.direct()
	switch _, err := direct.Stat(ctx, name); {
	case codeOf(err) != pb.CodeBadWorkspace:
		_, err = direct.WriteWith(ctx, name, content, metadata)
		return err
	case len(metadata) > 0:
		return unsupported("metadata on a file outside the sandbox's own directories")
	}
	return byJobs{c}.write(ctx, name, content)
}

func decompressed(r *http.Request) (io.ReadCloser, error) {
	switch encoding := r.Header.Get("Content-Encoding"); encoding {
	case "", "identity":
		return r.Body, nil
	case "gzip":
		body, err := gzip.NewReader(r.Body)
		if err != nil {
			return nil, invalid("the body is not gzip: %v", err)
		}
		return body, nil
	default:
		return nil, protocol.Refusal(codeUnsupported, "Airlock does not support the Content-Encoding %.40q", encoding)
	}
}

func metadataOf(header http.Header) map[string]string {
	metadata := map[string]string{}
	for name, values := range header {
		if key, ok := strings.CutPrefix(strings.ToLower(name), metadataHeader); ok {
			metadata[key] = values[0]
		}
	}
	return metadata
}

// eachFile calls take with each file of a request, and the name that a form gives it.
func eachFile(r *http.Request, take func(name string, content io.Reader) error) error {
	if !strings.HasPrefix(strings.ToLower(r.Header.Get("Content-Type")), "multipart/") {
		return take("", sentBody{r.Body})
	}
	form, err := r.MultipartReader()
	if err != nil {
		return badBody(err)
	}
	for files := 0; ; {
		part, err := form.NextPart()
		switch {
		case err == io.EOF && files == 0: //nolint:errorlint // a form that was cut short wraps EOF
			return invalid("the form has no field named file")
		case err == io.EOF: //nolint:errorlint // the same
			return nil
		case err != nil:
			return badBody(err)
		case part.FormName() != "file":
			continue
		}
		files++
		_, params, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition")) // FileName would drop the directories
		if err := take(formEscapes.Replace(params["filename"]), sentBody{part}); err != nil {
			return err
		}
	}
}

// formEscapes undoes what a form does to a file's name.
var formEscapes = strings.NewReplacer("%22", `"`, "%0A", "\n", "%0D", "\r")

// sentBody reports a failed read of the body as the client's error, and never as the end of the file.
type sentBody struct{ io.Reader }

func (b sentBody) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	if err != nil && err != io.EOF { //nolint:errorlint // only EOF itself is an end
		err = badBody(err)
	}
	return n, err
}

func badBody(err error) error {
	if _, large := errors.AsType[*http.MaxBytesError](err); large {
		return err
	}
	return invalid("the body cannot be read: %.200v", err)
}
